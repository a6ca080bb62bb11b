/* Takes leases through their states. Nothing here stops a peer: that is progress/revocation.c. */
#include "plugin/core/state/lease.h"

#include <inttypes.h>

#include "plugin/core/state/wake.h"

/* The most leases that expire in one pass of the loop, which keeps the pass short. */
#define EXPIRIES_AT_ONCE 256

static struct hw_lease *lease_at(struct hw_lease_node *node)
{
    return node ? HW_CONTAINER(node, struct hw_lease, node) : NULL;
}

static struct hw_lease *find(struct hw_leases *leases, uint64_t id)
{
    return lease_at(hw_lease_table_find(&leases->table, id));
}

/* It counts as closed from its deadline on, also before the loop has noticed. */
static struct hw_lease *find_open(struct hw_leases *leases, uint64_t id, int64_t now)
{
    struct hw_lease *lease = find(leases, id);
    bool open = lease && lease->state == HW_LEASE_OPEN &&
                now < hw_lease_table_deadline(&leases->table, &lease->node);

    return open ? lease : NULL;
}

static int not_open(uint64_t id)
{
    return hw_fail(HAUL_EREVOKED, "lease %" PRIu64 " has expired, was revoked or was never opened",
                   id);
}

void hw_lease_put(struct hw_lease *lease)
{
    struct hw_holder *next;

    if (--lease->references)
        return;
    for (struct hw_holder *holder = lease->holders; holder; holder = next) {
        next = holder->next;
        hw_session_put(holder->session);
        free(holder);
    }
    free(lease);
}

static void drop(struct hw_lease_node *node)
{
    lease_at(node)->state = HW_LEASE_ENDED;
    hw_lease_put(lease_at(node));
}

void hw_leases_stop(struct hw_leases *leases)
{
    pthread_mutex_lock(&leases->lock);
    leases->stopped = true;
    hw_lease_table_free(&leases->table, drop);
    pthread_mutex_unlock(&leases->lock);
}

/* Ids count on from the agent's own, which is random, so a restarted agent has other ones. */
static uint64_t choose_id(struct hw_agent *agent)
{
    uint64_t id;

    do
        id = agent->self.contact.id + ++agent->leases.last_id;
    while (!id || find(&agent->leases, id));
    return id;
}

static int add(struct hw_agent *agent, struct hw_lease *lease, int64_t deadline)
{
    struct hw_leases *leases = &agent->leases;

    if (leases->stopped || agent->closing)
        return hw_fail(HAUL_ESTATE, "the agent is being destroyed");
    if (leases->table.count == HAUL_MAX_LEASES)
        return hw_fail(HAUL_ELIMIT, "the agent has %u leases already", HAUL_MAX_LEASES);
    if (!lease->node.id)
        lease->node.id = choose_id(agent);
    else if (find(leases, lease->node.id))
        return hw_fail(HAUL_ESTATE, "there is a lease %" PRIu64 " that has not ended",
                       lease->node.id);
    return hw_lease_table_add(&leases->table, &lease->node, deadline) ? HAUL_OK
                                                                      : hw_no_memory("a lease");
}

int hw_lease_open(struct hw_agent *agent, uint64_t *id, int64_t duration_ns, uint64_t user_data)
{
    struct hw_leases *leases = &agent->leases;
    struct hw_lease *lease = malloc(sizeof(*lease));
    int64_t deadline = hw_time_after(hw_now(), duration_ns);

    if (!lease)
        return hw_no_memory("a lease");
    *lease = (struct hw_lease){.node.id = *id, .user_data = user_data, .references = 1};
    pthread_mutex_lock(&leases->lock);

    int status = add(agent, lease, deadline);

    *id = lease->node.id;
    pthread_mutex_unlock(&leases->lock);
    if (status)
        free(lease);
    else
        hw_poller_schedule(agent, &leases->poller, deadline);
    return status;
}

int hw_lease_extend(struct hw_agent *agent, uint64_t id, int64_t duration_ns)
{
    struct hw_leases *leases = &agent->leases;

    pthread_mutex_lock(&leases->lock);

    int64_t now = hw_now();
    int64_t deadline = hw_time_after(now, duration_ns);
    struct hw_lease *lease = find_open(leases, id, now);

    if (lease && deadline > hw_lease_table_deadline(&leases->table, &lease->node))
        hw_lease_table_reschedule(&leases->table, &lease->node, deadline);
    pthread_mutex_unlock(&leases->lock);
    return lease ? HAUL_OK : not_open(id);
}

/*
 * Whether the holder's session has ended and left no stale rkeys. A new holder then takes its
 * place, so that peers which come and go do not pile up.
 */
static bool is_spent(const struct hw_holder *holder)
{
    return holder->session->state == HW_SESSION_ENDED &&
           !(holder->granted && hw_target_of(holder->session)->has_stale_rkeys);
}

/* NULL without memory. */
static struct hw_holder *holder_for(struct hw_lease *lease, struct hw_session *session)
{
    struct hw_holder *spare = NULL;

    for (struct hw_holder *holder = lease->holders; holder; holder = holder->next) {
        if (holder->session == session)
            return holder;
        if (is_spent(holder))
            spare = holder;
    }
    if (spare) {
        hw_session_put(spare->session);
    } else if ((spare = malloc(sizeof(*spare)))) {
        spare->next = lease->holders;
        lease->holders = spare;
    }
    if (spare)
        *spare = (struct hw_holder){spare->next, hw_session_hold(session)};
    return spare;
}

int hw_lease_enter(struct hw_session *session, uint64_t id, bool grant)
{
    struct hw_leases *leases = &session->agent->leases;

    HW_ASSERT_LOCKED(session);
    pthread_mutex_lock(&leases->lock);

    struct hw_lease *lease = find_open(leases, id, hw_now());
    struct hw_holder *holder = lease ? holder_for(lease, session) : NULL;

    if (holder)
        holder->granted |= grant;
    pthread_mutex_unlock(&leases->lock);
    return holder ? HAUL_OK : lease ? hw_no_memory("a lease") : not_open(id);
}

void hw_lease_count_signal(struct hw_session *session, uint64_t id, int change)
{
    struct hw_leases *leases = &session->agent->leases;

    HW_ASSERT_LOCKED(session);
    pthread_mutex_lock(&leases->lock);

    struct hw_lease *lease = find(leases, id);

    for (struct hw_holder *holder = lease ? lease->holders : NULL; holder; holder = holder->next)
        if (holder->session == session)
            holder->signals += change;
    pthread_mutex_unlock(&leases->lock);
}

int hw_lease_check(struct hw_agent *agent, uint64_t id)
{
    pthread_mutex_lock(&agent->leases.lock);

    const struct hw_lease *lease = find(&agent->leases, id);
    bool open = lease && lease->state == HW_LEASE_OPEN;

    pthread_mutex_unlock(&agent->leases.lock);
    return open ? HAUL_OK : not_open(id);
}

static void close_locked(struct hw_leases *leases, struct hw_lease *lease)
{
    if (lease->state != HW_LEASE_OPEN)
        return;
    lease->state = HW_LEASE_CLOSED;
    hw_lease_table_unschedule(&leases->table, &lease->node);
}

struct hw_lease *hw_lease_close(struct hw_agent *agent, uint64_t id)
{
    pthread_mutex_lock(&agent->leases.lock);

    struct hw_lease *lease = find(&agent->leases, id);

    if (lease) {
        close_locked(&agent->leases, lease);
        lease->references++;
    }
    pthread_mutex_unlock(&agent->leases.lock);
    return lease;
}

static void defer(struct hw_agent *agent, struct hw_lease *lease)
{
    lease->has_event = true;
    lease->references++;
    lease->revocation =
        (struct hw_revocation){HW_REVOCATION_LEASE, .lease = lease, .deferred = true};
    hw_revocation_defer(agent, &lease->revocation);
}

bool hw_lease_defer(struct hw_agent *agent, struct hw_lease *lease)
{
    pthread_mutex_lock(&agent->leases.lock);

    bool lasts = lease->state != HW_LEASE_ENDED;

    if (lasts && !lease->has_event)
        defer(agent, lease);
    pthread_mutex_unlock(&agent->leases.lock);
    return lasts;
}

static bool tell_of_end(struct hw_agent *agent, const struct hw_lease *lease)
{
    struct hw_event *event = hw_event_new(HAUL_EVENT_LEASE_ENDED, NULL, NULL, 0);

    if (!event)
        return false;
    event->public.lease = lease->node.id;
    event->public.user_data = lease->user_data;
    if (lease->expired)
        hw_event_set_status(event, HAUL_ETIMEDOUT, "the lease has expired");
    hw_events_push(agent, event);
    return true;
}

bool hw_lease_end(struct hw_agent *agent, struct hw_lease *lease)
{
    pthread_mutex_lock(&agent->leases.lock);
    if (lease->state == HW_LEASE_CLOSED && (!lease->has_event || tell_of_end(agent, lease))) {
        hw_lease_table_remove(&agent->leases.table, &lease->node);
        lease->state = HW_LEASE_ENDED;
        lease->references--; /* the caller has another */
    }

    bool ended = lease->state == HW_LEASE_ENDED;

    pthread_mutex_unlock(&agent->leases.lock);
    return ended;
}

static int64_t first_deadline(const struct hw_leases *leases)
{
    const struct hw_lease_node *first = hw_lease_table_first(&leases->table);

    return first ? hw_lease_table_deadline(&leases->table, first) : INT64_MAX;
}

bool hw_leases_poll(struct hw_agent *agent, int64_t now, int64_t *due)
{
    struct hw_leases *leases = &agent->leases;

    pthread_mutex_lock(&leases->lock);
    for (int i = 0; (*due = first_deadline(leases)) <= now && i < EXPIRIES_AT_ONCE; i++) {
        struct hw_lease *lease = lease_at(hw_lease_table_first(&leases->table));

        lease->expired = true;
        close_locked(leases, lease);
        defer(agent, lease);
    }
    pthread_mutex_unlock(&leases->lock);
    return false;
}
