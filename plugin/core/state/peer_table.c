/* Keeps the list of an agent's sessions, and reports peers that arrive or are lost. */
#include "plugin/core/state/peer_table.h"

#include "plugin/base/error.h"
#include "plugin/core/state/wake.h"

void hw_peer_table_free(struct hw_peer_table *peer_table)
{
    hw_array_free(&peer_table->access_revoked);
    hw_index_free(&peer_table->stale_rkeys);
}

void hw_peer_table_close(struct hw_agent *agent)
{
    pthread_mutex_lock(&agent->peer_table.lock);
    agent->closing = true;
    pthread_mutex_unlock(&agent->peer_table.lock);
}

bool hw_peer_table_is_empty(struct hw_agent *agent)
{
    pthread_mutex_lock(&agent->peer_table.lock);
    bool empty = !hw_index_count(&agent->peer_table.sessions);

    pthread_mutex_unlock(&agent->peer_table.lock);
    return empty;
}

static struct hw_session *session_at(struct hw_index_node *node)
{
    return HW_INDEX_OWNER(node, struct hw_session, by_peer);
}

#define BUCKET(peer_table, peer_id) (&(peer_table)->by_peer[(peer_id) % HW_PEER_TABLE_BUCKETS])

/* With the peer table's lock: each session with that agent, the oldest first. */
#define FOR_EACH_LOCKED(session, peer_table, peer_id)                                              \
    for ((session) = session_at(hw_index_first_of(BUCKET(peer_table, peer_id), peer_id, 0));       \
         (session); (session) = session_at(hw_index_next_of(&(session)->by_peer)))

struct hw_session *hw_peer_table_next(struct hw_agent *agent, uint64_t peer_id, uint64_t *cursor)
{
    struct hw_peer_table *peer_table = &agent->peer_table;

    pthread_mutex_lock(&peer_table->lock);

    struct hw_session *session =
        peer_id ? session_at(hw_index_first_of(BUCKET(peer_table, peer_id), peer_id, *cursor + 1))
                : HW_INDEX_OWNER(hw_index_from(&peer_table->sessions, *cursor + 1, 0),
                                 struct hw_session, by_serial);

    if (session)
        *cursor = hw_session_hold(session)->serial;
    pthread_mutex_unlock(&peer_table->lock);
    return session;
}

/* The session in which this agent is the initiator towards that peer, or NULL. */
static struct hw_session *loaded(const struct hw_peer_table *peer_table, uint64_t peer_id)
{
    struct hw_session *session;

    FOR_EACH_LOCKED(session, peer_table, peer_id)
        if (session->is_initiator && !session->leaving)
            break;
    return session;
}

/*
 * Chooses the handle that events from that peer carry. It is the one that the program loaded,
 * unless that session is lost, since the program could then not answer through it.
 */
static void set_inbound_handles(const struct hw_peer_table *peer_table, uint64_t peer_id)
{
    const struct hw_session *owner = loaded(peer_table, peer_id);
    struct hw_session *session;

    if (owner && !nt_link_is_alive(&owner->link) && !owner->loads)
        owner = NULL;
    FOR_EACH_LOCKED(session, peer_table, peer_id)
        if (!session->is_initiator)
            session->public_handle = (owner ? owner : session)->object.handle;
}

static int add(struct hw_agent *agent, bool is_initiator, uint64_t peer_id, const char *name,
               struct hw_session **out)
{
    struct hw_peer_table *peer_table = &agent->peer_table;
    int status = hw_agent_check_open(agent);

    if (status)
        return status;
    if (peer_table->counts[is_initiator] >= HAUL_MAX_PEERS)
        return hw_fail(HAUL_ELIMIT, "an agent can have at most %u peers", HAUL_MAX_PEERS);
    status = hw_session_new(agent, is_initiator, peer_id, name, out);
    if (status)
        return status;
    (*out)->serial = ++peer_table->last_serial;
    hw_index_add(&peer_table->sessions, &(*out)->by_serial, (*out)->serial, 0);
    hw_index_add(BUCKET(peer_table, peer_id), &(*out)->by_peer, peer_id, (*out)->serial);
    peer_table->counts[is_initiator]++;
    return HAUL_OK;
}

int hw_peer_table_begin_load(struct hw_agent *agent, const struct nt_contact *contact,
                             struct hw_session **session)
{
    int status = HAUL_OK;

    pthread_mutex_lock(&agent->peer_table.lock);
    *session = loaded(&agent->peer_table, contact->id);
    if (*session)
        hw_session_hold(*session);
    else if (!contact->name[0])
        status = hw_fail(HAUL_EBLOB, "the blob is brief: load a whole blob of its agent first");
    else
        status = add(agent, true, contact->id, contact->name, session);
    if (!status) {
        (*session)->loads++;
        set_inbound_handles(&agent->peer_table, contact->id);
    }
    pthread_mutex_unlock(&agent->peer_table.lock);
    return status;
}

bool hw_peer_table_end_load(struct hw_session *session, bool succeeded)
{
    struct hw_peer_table *peer_table = &session->agent->peer_table;

    pthread_mutex_lock(&peer_table->lock);
    session->handle_returned |= succeeded;

    bool orphan = !--session->loads && !session->handle_returned;

    if (orphan)
        session->leaving = true;
    pthread_mutex_unlock(&peer_table->lock);
    return orphan;
}

int hw_peer_table_get_inbound(struct hw_agent *agent, const struct nt_conn_request *request,
                              struct hw_session **out)
{
    const struct nt_hello *hello = &request->hello;
    struct hw_peer_table *peer_table = &agent->peer_table;
    size_t index;

    FOR_EACH_LOCKED(*out, peer_table, hello->agent_id) {
        if (!request->same_host && !(*out)->is_initiator && (*out)->link_id == hello->link_id) {
            hw_session_hold(*out);
            return HAUL_OK;
        }
    }
    if (hello->purpose == NT_RESUME)
        return hw_fail(HAUL_ELOST, "it had given us up for lost");

    /* The agent may have revoked its blobs during the handshake. */
    uint32_t generation = hw_identity_generation(&request->identity);
    int status = hw_secrets_check(&agent->secrets, generation);

    if (!status)
        status = add(agent, false, hello->agent_id, hello->name, out);
    if (status)
        return status;
    hw_target_of(*out)->generation = generation;
    hw_target_of(*out)->has_full_scope = hw_identity_is_whole(&request->identity);
    set_inbound_handles(peer_table, hello->agent_id);
    (*out)->link_id = hello->link_id;
    hw_target_of(*out)->access_revoked =
        hw_array_find(&peer_table->access_revoked, hello->agent_id, 8, &index);
    return HAUL_OK;
}

void hw_peer_table_unshare_handle(struct hw_session *session)
{
    struct hw_peer_table *peer_table = &session->agent->peer_table;

    pthread_mutex_lock(&peer_table->lock);
    set_inbound_handles(peer_table, session->peer_id);
    pthread_mutex_unlock(&peer_table->lock);
}

void hw_peer_table_supersede(struct hw_session *session)
{
    struct hw_peer_table *peer_table = &session->agent->peer_table;
    struct hw_session *older;

    pthread_mutex_lock(&peer_table->lock);
    FOR_EACH_LOCKED(older, peer_table, session->peer_id) {
        if (!older->is_initiator && older->serial < session->serial) {
            older->superseded = true;
            hw_session_schedule(older);
        }
    }
    pthread_mutex_unlock(&peer_table->lock);
}

int hw_peer_table_set_revoked(struct hw_agent *agent, uint64_t peer_id, bool access_revoked)
{
    struct hw_peer_table *peer_table = &agent->peer_table;
    size_t index;

    pthread_mutex_lock(&peer_table->lock);
    uint64_t *id = hw_array_find(&peer_table->access_revoked, peer_id, sizeof(*id), &index);

    if (id && !access_revoked)
        hw_array_remove(&peer_table->access_revoked, index, sizeof(*id));
    if (!id && access_revoked &&
        (id = hw_array_insert(&peer_table->access_revoked, index, sizeof(*id))))
        *id = peer_id;
    pthread_mutex_unlock(&peer_table->lock);
    return access_revoked && !id ? hw_no_memory("a revocation") : HAUL_OK;
}

void hw_xfer_stats_add(struct hw_xfer_stats *sum, const struct hw_xfer_stats *more)
{
    sum->bytes += more->bytes;
    sum->transfers += more->transfers;
    sum->errors += more->errors;
    sum->retries += more->retries;
    sum->latency_ns += more->latency_ns;
}

void hw_peer_table_remove(struct hw_session *session)
{
    struct hw_peer_table *peer_table = &session->agent->peer_table;

    HW_ASSERT_LOCKED(session);
    pthread_mutex_lock(&peer_table->lock);
    hw_index_remove(&peer_table->sessions, &session->by_serial);
    hw_index_remove(BUCKET(peer_table, session->by_peer.major), &session->by_peer);
    peer_table->counts[session->is_initiator]--;
    for (int i = 0; i <= HW_ENGINES; i++)
        hw_xfer_stats_add(&peer_table->past[i], &session->stats[i]);
    if (session->is_initiator)
        hw_latencies_add(&peer_table->past_latencies, &hw_initiator_of(session)->latencies);
    pthread_mutex_unlock(&peer_table->lock);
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

void hw_peer_table_report_arrival(struct hw_session *session)
{
    struct hw_peer_table *peer_table = &session->agent->peer_table;
    struct hw_session *other;
    bool known = false;

    HW_ASSERT_LOCKED(session);
    if (!(session->agent->flags & HAUL_AGENT_PEER_EVENTS))
        return;
    pthread_mutex_lock(&peer_table->lock);
    FOR_EACH_LOCKED(other, peer_table, session->peer_id)
        known |= other->arrival_reported && !other->loss_reported;
    session->arrival_reported = true;
    session->loss_reported = false;
    pthread_mutex_unlock(&peer_table->lock);
    if (!known)
        tell(session, HAUL_EVENT_PEER_ARRIVED, HAUL_OK);
}

/* A failure is reported at once. A peer that leaves in order has left when its last session has. */
void hw_peer_table_report_loss(struct hw_session *session)
{
    struct hw_peer_table *peer_table = &session->agent->peer_table;
    bool failed = session->link.status != HAUL_OK;
    struct hw_session *other;

    HW_ASSERT_LOCKED(session);
    if (!(session->agent->flags & HAUL_AGENT_PEER_EVENTS))
        return;
    pthread_mutex_lock(&peer_table->lock);
    bool news = !session->loss_reported && !session->leaving;

    session->arrival_reported = session->loss_reported = false;
    FOR_EACH_LOCKED(other, peer_table, session->peer_id) {
        if (news && other->arrival_reported && failed)
            other->loss_reported = true;
        else if (other->arrival_reported && !other->loss_reported)
            news = false;
    }
    pthread_mutex_unlock(&peer_table->lock);
    if (news)
        tell(session, HAUL_EVENT_PEER_LOST, failed ? HAUL_ELOST : HAUL_OK);
}
