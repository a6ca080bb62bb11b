/* Takes leases through their states. Nothing here stops a peer: that is target/revoke.c. */
#include "plugin/core/state/lease.h"

#include <inttypes.h>

#include "plugin/core/state/wake.h"

/* So many expire in one pass of the loop, which keeps the pass short. */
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

static int64_t deadline_of(int64_t now, int64_t duration_ns)
{
    return duration_ns > INT64_MAX - now ? INT64_MAX : now + duration_ns;
}

/* True if that is sooner than the loop had meant to. */
static bool look_by(struct hw_leases *leases, int64_t time)
{
    if (time >= leases->due)
        return false;
    leases->due = time;
    return true;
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

void hw_leases_init(struct hw_leases *leases)
{
    pthread_mutex_init(&leases->lock, NULL);
    leases->due = INT64_MAX;
}

static void drop(struct hw_lease_node *node)
{
    lease_at(node)->state = HW_LEASE_ENDED;
    hw_lease_put(lease_at(node));
}

static void put_all(struct hw_lease **list)
{
    for (struct hw_lease *lease; (lease = *list); hw_lease_put(lease))
        *list = lease->next_unblocked;
}

void hw_leases_stop(struct hw_leases *leases)
{
    pthread_mutex_lock(&leases->lock);
    leases->stopped = true;
    put_all(&leases->handed);
    put_all(&leases->unblocked);
    for (struct hw_index_node *node; (node = hw_index_at(&leases->blockers, 0));) {
        hw_index_remove(&leases->blockers, node);
        hw_lease_put(HW_CONTAINER(node, struct hw_holder, node)->lease);
    }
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
    int64_t deadline = deadline_of(hw_now(), duration_ns);

    if (!lease)
        return hw_no_memory("a lease");
    *lease = (struct hw_lease){.node.id = *id, .user_data = user_data, .references = 1};
    pthread_mutex_lock(&leases->lock);

    int status = add(agent, lease, deadline);
    bool sooner = !status && look_by(leases, deadline);

    *id = lease->node.id;
    pthread_mutex_unlock(&leases->lock);
    if (status)
        free(lease);
    if (sooner)
        hw_loop_interrupt(&agent->loop);
    return status;
}

int hw_lease_extend(struct hw_agent *agent, uint64_t id, int64_t duration_ns)
{
    struct hw_leases *leases = &agent->leases;

    pthread_mutex_lock(&leases->lock);

    int64_t now = hw_now();
    int64_t deadline = deadline_of(now, duration_ns);
    struct hw_lease *lease = find_open(leases, id, now);

    if (lease && deadline > hw_lease_table_deadline(&leases->table, &lease->node))
        hw_lease_table_reschedule(&leases->table, &lease->node, deadline);
    pthread_mutex_unlock(&leases->lock);
    return lease ? HAUL_OK : not_open(id);
}

/* Such a holder makes way for a new one, so that peers which come and go do not pile up. */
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

static void shut(struct hw_leases *leases, struct hw_lease *lease)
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
        shut(&agent->leases, lease);
        lease->references++;
    }
    pthread_mutex_unlock(&agent->leases.lock);
    return lease;
}

static void hand_to_loop(struct hw_leases *leases, struct hw_lease *lease)
{
    lease->announced = true;
    lease->references++;
    lease->next_unblocked = leases->handed;
    leases->handed = lease;
}

bool hw_lease_announce(struct hw_agent *agent, struct hw_lease *lease)
{
    struct hw_leases *leases = &agent->leases;

    pthread_mutex_lock(&leases->lock);

    bool lasts = lease->state != HW_LEASE_ENDED;
    bool handed = lasts && !lease->announced;

    if (handed) {
        hand_to_loop(leases, lease);
        look_by(leases, 0);
    }
    pthread_mutex_unlock(&leases->lock);
    if (handed)
        hw_loop_interrupt(&agent->loop);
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
    if (lease->state == HW_LEASE_CLOSED && (!lease->announced || tell_of_end(agent, lease))) {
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

void hw_leases_collect(struct hw_leases *leases, int64_t now)
{
    struct hw_lease *lease;

    pthread_mutex_lock(&leases->lock);
    for (int i = 0; i < EXPIRIES_AT_ONCE && first_deadline(leases) <= now; i++) {
        lease = lease_at(hw_lease_table_first(&leases->table));
        lease->expired = true;
        shut(leases, lease);
        hand_to_loop(leases, lease);
    }
    /* This turns the list round, so that leases which expire together end in order. */
    while ((lease = leases->handed)) {
        leases->handed = lease->next_unblocked;
        lease->next_unblocked = leases->unblocked;
        leases->unblocked = lease;
        leases->last_taken_at = now;
    }
    leases->due = first_deadline(leases);
    pthread_mutex_unlock(&leases->lock);
}

void hw_leases_look_by(struct hw_leases *leases, int64_t time)
{
    pthread_mutex_lock(&leases->lock);
    look_by(leases, time);
    pthread_mutex_unlock(&leases->lock);
}
