/* Keeps the list of an agent's sessions, and reports peers that arrive or are lost. */
#include "plugin/core/state/peer_table.h"

#include "plugin/base/error.h"
#include "plugin/core/state/wake.h"

void hw_roster_init(struct hw_roster *roster)
{
    pthread_mutex_init(&roster->lock, NULL);
}

void hw_roster_free(struct hw_roster *roster)
{
    hw_array_free(&roster->barred);
    hw_index_free(&roster->strays);
}

void hw_roster_close(struct hw_agent *agent)
{
    pthread_mutex_lock(&agent->roster.lock);
    agent->closing = true;
    pthread_mutex_unlock(&agent->roster.lock);
}

bool hw_roster_is_empty(struct hw_agent *agent)
{
    pthread_mutex_lock(&agent->roster.lock);
    bool empty = !hw_index_count(&agent->roster.sessions);

    pthread_mutex_unlock(&agent->roster.lock);
    return empty;
}

static struct hw_session *session_at(struct hw_index_node *node)
{
    return HW_INDEX_OWNER(node, struct hw_session, by_peer);
}

#define BUCKET(roster, peer_id) (&(roster)->by_peer[(peer_id) % HW_ROSTER_BUCKETS])

/* With the roster's lock: each session with that agent, the oldest first. */
#define FOR_EACH_SESSION(session, roster, peer_id)                                                 \
    for ((session) = session_at(hw_index_first_of(BUCKET(roster, peer_id), peer_id, 0));           \
         (session); (session) = session_at(hw_index_next_of(&(session)->by_peer)))

static struct hw_session *unlock_with(struct hw_roster *roster, struct hw_session *session,
                                      uint64_t *cursor)
{
    if (session)
        *cursor = hw_session_hold(session)->serial;
    pthread_mutex_unlock(&roster->lock);
    return session;
}

struct hw_session *hw_roster_next(struct hw_agent *agent, uint64_t *cursor)
{
    struct hw_roster *roster = &agent->roster;

    pthread_mutex_lock(&roster->lock);
    struct hw_index_node *node = hw_index_from(&roster->sessions, *cursor + 1, 0);

    return unlock_with(roster, HW_INDEX_OWNER(node, struct hw_session, by_serial), cursor);
}

struct hw_session *hw_roster_next_of(struct hw_agent *agent, uint64_t peer_id, uint64_t *cursor)
{
    struct hw_roster *roster = &agent->roster;

    pthread_mutex_lock(&roster->lock);
    return unlock_with(roster,
                       session_at(hw_index_first_of(BUCKET(roster, peer_id), peer_id, *cursor + 1)),
                       cursor);
}

/* The session in which this agent is the initiator towards that peer, or NULL. */
static struct hw_session *loaded(const struct hw_roster *roster, uint64_t peer_id)
{
    struct hw_session *session;

    FOR_EACH_SESSION(session, roster, peer_id)
        if (session->is_initiator && !session->leaving)
            break;
    return session;
}

/*
 * Chooses the handle that events from that peer carry. It is the one that the program loaded,
 * unless that session is lost, since the program could then not answer through it.
 */
static void rename_visitors(const struct hw_roster *roster, uint64_t peer_id)
{
    const struct hw_session *owner = loaded(roster, peer_id);
    struct hw_session *session;

    if (owner && !nt_link_is_alive(&owner->link) && !owner->loads)
        owner = NULL;
    FOR_EACH_SESSION(session, roster, peer_id)
        if (!session->is_initiator)
            session->public_handle = (owner ? owner : session)->object.handle;
}

static int add(struct hw_agent *agent, bool is_initiator, uint64_t peer_id, const char *name,
               struct hw_session **out)
{
    struct hw_roster *roster = &agent->roster;
    int status = hw_agent_check_open(agent);

    if (status)
        return status;
    if (roster->counts[is_initiator] >= HAUL_MAX_PEERS)
        return hw_fail(HAUL_ELIMIT, "an agent can have at most %u peers", HAUL_MAX_PEERS);
    status = hw_session_new(agent, is_initiator, peer_id, name, out);
    if (status)
        return status;
    (*out)->serial = ++roster->last_serial;
    hw_index_add(&roster->sessions, &(*out)->by_serial, (*out)->serial, 0);
    hw_index_add(BUCKET(roster, peer_id), &(*out)->by_peer, peer_id, (*out)->serial);
    roster->counts[is_initiator]++;
    return HAUL_OK;
}

int hw_roster_begin_load(struct hw_agent *agent, const struct nt_contact *contact,
                         struct hw_session **session)
{
    int status = HAUL_OK;

    pthread_mutex_lock(&agent->roster.lock);
    *session = loaded(&agent->roster, contact->id);
    if (*session)
        hw_session_hold(*session);
    else if (!contact->name[0])
        status = hw_fail(HAUL_EBLOB, "the blob is brief: load a whole blob of its agent first");
    else
        status = add(agent, true, contact->id, contact->name, session);
    if (!status) {
        (*session)->loads++;
        rename_visitors(&agent->roster, contact->id);
    }
    pthread_mutex_unlock(&agent->roster.lock);
    return status;
}

bool hw_roster_end_load(struct hw_session *session, bool succeeded)
{
    struct hw_roster *roster = &session->agent->roster;

    pthread_mutex_lock(&roster->lock);
    session->handed_out |= succeeded;

    bool orphan = !--session->loads && !session->handed_out;

    if (orphan)
        session->leaving = true;
    pthread_mutex_unlock(&roster->lock);
    return orphan;
}

int hw_roster_visitor(struct hw_agent *agent, const struct nt_arrival *arrival,
                      struct hw_session **out)
{
    const struct nt_hello *hello = &arrival->hello;
    struct hw_roster *roster = &agent->roster;
    size_t index;

    FOR_EACH_SESSION(*out, roster, hello->agent_id) {
        if (!arrival->same_host && !(*out)->is_initiator && (*out)->link_id == hello->link_id) {
            hw_session_hold(*out);
            return HAUL_OK;
        }
    }
    if (hello->purpose == NT_RESUME)
        return hw_fail(HAUL_ELOST, "it had given us up for lost");

    /* The agent may have revoked its blobs during the handshake. */
    uint32_t generation = hw_identity_generation(&arrival->identity);
    int status = hw_secrets_check(&agent->secrets, generation);

    if (!status)
        status = add(agent, false, hello->agent_id, hello->name, out);
    if (status)
        return status;
    hw_target_of(*out)->generation = generation;
    hw_target_of(*out)->reaches_all = hw_identity_is_whole(&arrival->identity);
    rename_visitors(roster, hello->agent_id);
    (*out)->link_id = hello->link_id;
    hw_target_of(*out)->barred = hw_array_find(&roster->barred, hello->agent_id, 8, &index);
    return HAUL_OK;
}

void hw_roster_disown(struct hw_session *session)
{
    struct hw_roster *roster = &session->agent->roster;

    pthread_mutex_lock(&roster->lock);
    rename_visitors(roster, session->peer_id);
    pthread_mutex_unlock(&roster->lock);
}

void hw_roster_supersede(struct hw_session *session)
{
    struct hw_roster *roster = &session->agent->roster;
    struct hw_session *older;

    pthread_mutex_lock(&roster->lock);
    FOR_EACH_SESSION(older, roster, session->peer_id) {
        if (!older->is_initiator && older->serial < session->serial) {
            older->superseded = true;
            hw_loop_touch(older);
        }
    }
    pthread_mutex_unlock(&roster->lock);
}

int hw_roster_bar(struct hw_agent *agent, uint64_t peer_id, bool barred)
{
    struct hw_roster *roster = &agent->roster;
    size_t index;

    pthread_mutex_lock(&roster->lock);
    uint64_t *id = hw_array_find(&roster->barred, peer_id, sizeof(*id), &index);

    if (id && !barred)
        hw_array_remove(&roster->barred, index, sizeof(*id));
    if (!id && barred && (id = hw_array_insert(&roster->barred, index, sizeof(*id))))
        *id = peer_id;
    pthread_mutex_unlock(&roster->lock);
    return barred && !id ? hw_no_memory("a revocation") : HAUL_OK;
}

void hw_tally_add(struct hw_tally *sum, const struct hw_tally *more)
{
    sum->bytes += more->bytes;
    sum->transfers += more->transfers;
    sum->errors += more->errors;
    sum->retries += more->retries;
    sum->latency_ns += more->latency_ns;
}

void hw_roster_remove(struct hw_session *session)
{
    struct hw_roster *roster = &session->agent->roster;

    HW_ASSERT_LOCKED(session);
    pthread_mutex_lock(&roster->lock);
    hw_index_remove(&roster->sessions, &session->by_serial);
    hw_index_remove(BUCKET(roster, session->by_peer.major), &session->by_peer);
    roster->counts[session->is_initiator]--;
    for (int i = 0; i <= HW_ENGINES; i++)
        hw_tally_add(&roster->past[i], &session->tallies[i]);
    if (session->is_initiator)
        hw_latencies_add(&roster->past_latencies, &hw_initiator_of(session)->latencies);
    pthread_mutex_unlock(&roster->lock);
}

static void tell(struct hw_session *session, enum haul_event_type type, int status)
{
    struct hw_event *event = hw_event_new(type, session, NULL, 0);

    if (!event) {
        hw_log(HAUL_LOG_ERROR, "no memory for an event about \"%s\"", session->name);
        return;
    }
    hw_event_set_status(event, status, session->link.reason);
    hw_events_push(session->agent, event);
}

void hw_roster_tell_arrival(struct hw_session *session)
{
    struct hw_roster *roster = &session->agent->roster;
    struct hw_session *other;
    bool known = false;

    HW_ASSERT_LOCKED(session);
    if (!(session->agent->flags & HAUL_AGENT_PEER_EVENTS))
        return;
    pthread_mutex_lock(&roster->lock);
    FOR_EACH_SESSION(other, roster, session->peer_id)
        known |= other->announced && !other->loss_told;
    session->announced = true;
    session->loss_told = false;
    pthread_mutex_unlock(&roster->lock);
    if (!known)
        tell(session, HAUL_EVENT_PEER_ARRIVED, HAUL_OK);
}

/* A failure is reported at once. A peer that leaves in order has left when its last session has. */
void hw_roster_tell_loss(struct hw_session *session)
{
    struct hw_roster *roster = &session->agent->roster;
    bool failed = session->link.status != HAUL_OK;
    struct hw_session *other;

    HW_ASSERT_LOCKED(session);
    if (!(session->agent->flags & HAUL_AGENT_PEER_EVENTS))
        return;
    pthread_mutex_lock(&roster->lock);
    bool news = !session->loss_told && !session->leaving;

    session->announced = session->loss_told = false;
    FOR_EACH_SESSION(other, roster, session->peer_id) {
        if (news && other->announced && failed)
            other->loss_told = true;
        else if (other->announced && !other->loss_told)
            news = false;
    }
    pthread_mutex_unlock(&roster->lock);
    if (news)
        tell(session, HAUL_EVENT_PEER_LOST, failed ? HAUL_ELOST : HAUL_OK);
}
