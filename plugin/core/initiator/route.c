/* Chooses a lane for each part: the cheapest that works, of the first engine that has one. */
#include "plugin/core/initiator/route.h"

#include <stdio.h>

#include "plugin/base/error.h"
#include "plugin/base/text.h"
#include "plugin/core/channel/open.h"
#include "plugin/core/initiator/keys.h"
#include "plugin/core/state/region.h"

/* After an engine has failed to connect, new transfers leave it alone, for longer each time. */
#define FIRST_BACKOFF (4 * HW_MS)
#define LONGEST_BACKOFF HW_SECOND
#define SEARCH_BACKOFF (10 * HW_SECOND) /* in addition; see is_replaced() */
/* Keys may bring descriptors, so only this many are asked for at once. */
#define MAX_ASKS 64

/* Between hosts, a lane counts as much faster than one that costs this many times as much. */
#define MUCH_FASTER 2

struct search {
    struct hw_part *part;
    bool may_wait;
    int status; /* what to fail with if no lane is found */
    char why[sizeof(((struct haul_xfer_info *)0)->why)];
    /* The first refusal that no option or flag asked for: where it lies in `why`, and its lane. */
    size_t denial_start;
    size_t denial_end;
    const struct hw_lane *denied; /* NULL if it was a whole engine */
};

static void note_refusal(struct hw_session *session, int engine, const char *reason, bool is_denial)
{
    struct hw_refusal *refusal = &hw_initiator_of(session)->refusals[engine];

    free(refusal->reason);
    refusal->reason = strdup(reason);
    refusal->is_denial = is_denial;
    refusal->backoff_ns =
        refusal->backoff_ns ? hw_min(4 * refusal->backoff_ns, LONGEST_BACKOFF) : FIRST_BACKOFF;
    refusal->until = hw_now() + (int64_t)refusal->backoff_ns;
}

/*
 * Whether a later engine is connected in place of one that found no way to the peer over its NICs.
 * That one is then tried again only rarely, and transfers do not wait for it.
 */
static bool is_replaced(struct hw_session *session, int engine)
{
    if (!hw_initiator_of(session)->refusals[engine].searched)
        return false;
    while (++engine < HW_ENGINES)
        if (session->channels[engine] && session->channels[engine]->state == HW_CHANNEL_READY)
            return true;
    return false;
}

static int refused(const struct hw_refusal *refusal)
{
    return hw_fail(HAUL_ENOPATH, "%s", refusal->reason ? refusal->reason : "out of memory");
}

/*
 * The initiator's ready channel, for a transfer posted at `posted_at`. HAUL_PENDING while it opens,
 * which only begins with `may_wait`, since loading an engine takes long.
 */
static int get_channel(struct hw_session *session, int engine, int64_t posted_at, bool may_wait,
                       struct hw_channel **channel)
{
    struct hw_refusal *refusal = &hw_initiator_of(session)->refusals[engine];
    bool replaced = is_replaced(session, engine);

    if (!session->channels[engine]) {
        if (posted_at < refusal->until + (replaced ? SEARCH_BACKOFF : 0))
            return refused(refusal);
        if (!may_wait) {
            hw_initiator_reroute(session);
            return HAUL_PENDING;
        }

        int status = hw_channel_open(session, engine);

        if (status) {
            note_refusal(session, engine, hw_error(),
                         session->agent->engines[engine].open &&
                             (status != HAUL_ENOPATH || hw_engine_list[engine]->has_hardware));
            return status;
        }
    }
    *channel = session->channels[engine];
    if ((*channel)->state != HW_CHANNEL_READY)
        return replaced ? refused(refusal) : HAUL_PENDING;
    refusal->searched = false;
    return HAUL_OK;
}

/* An earlier engine may have held back for this one, so those get another try at once. */
static void note_declined(struct hw_session *session, int engine)
{
    struct hw_refusal *refusals = hw_initiator_of(session)->refusals;

    for (int earlier = 0; earlier < engine && !refusals[engine].declined; earlier++)
        if (!refusals[earlier].searched && !refusals[earlier].declined)
            refusals[earlier].until = 0;
    refusals[engine].declined = true;
}

void hw_route_on_channel_closed(struct hw_channel *channel)
{
    struct hw_session *session = channel->session;
    struct hw_inflight *inflight;
    struct hw_part *part;

    LIST_FOREACH(part, &channel->routed, route_entry)
        if (hw_xfer_is_moving(part->xfer))
            hw_xfer_abort(part->xfer,
                          hw_fail(channel->status, "%s to \"%s\": %s",
                                  channel->conn.engine->ops->name, session->name, channel->reason));
    while ((inflight = TAILQ_FIRST(&channel->inflights)))
        hw_batch_done(&inflight->batch, HAUL_ECANCELED);
    while ((part = LIST_FIRST(&channel->routed)))
        hw_part_drop_route(part);
    if (!channel->was_ready) {
        bool has_hardware = channel->conn.engine->ops->has_hardware;

        note_refusal(session, channel->engine, channel->reason,
                     !channel->peer_declined || has_hardware);
        hw_initiator_of(session)->refusals[channel->engine].searched =
            has_hardware && channel->received_message;
        if (channel->peer_declined)
            note_declined(session, channel->engine);
    }
    hw_initiator_reroute(session);
}

static bool is_signal(const struct hw_part *part)
{
    return part == &part->xfer->signal_part;
}

/* Registers one of the part's local regions with the lane's engine. */
static int get_mem(const struct search *search, struct hw_lane_queue *lane_queue, uint32_t position,
                   void **mem)
{
    const struct hw_extent *local = search->part->plan.local[position];
    struct hw_lane *lane = lane_queue->lane;
    int status =
        hw_region_mem(hw_region_of(local), lane_queue->channel->engine, search->may_wait, mem);

    if (status == HAUL_PENDING)
        hw_initiator_reroute(lane_queue->channel->session);
    return status || !lane->direct->check_local ? status
                                                : lane->direct->check_local(lane, local, *mem);
}

/* Asks for the next keys too, and parks the transfer behind the last one that is on its way. */
static int ask_ahead(struct hw_part *part, struct hw_lane_queue *lane_queue, uint32_t first)
{
    uint32_t end = (uint32_t)hw_min(first + MAX_ASKS, part->plan.remote_count);

    for (uint32_t i = first; i < end; i++) {
        struct hw_key *key;
        int status = hw_keys_get(lane_queue, part->plan.remote[i], part->xfer->post.time, &key);

        if (status < 0)
            break; /* the search finds this refusal when it gets there */
        if (status)
            hw_keys_await(key, part->xfer);
    }
    return HAUL_PENDING;
}

/*
 * Makes the part's regions ready for a direct lane, the local ones first. It starts where it was
 * last held up, or else fills in the part's `mems` and `keys`.
 */
static int collect_keys(const struct search *search, struct hw_lane_queue *lane_queue,
                        uint32_t *resume_at)
{
    struct hw_part *part = search->part;
    const uint32_t locals = part->plan.local_count;
    const bool fill = !*resume_at;

    for (uint32_t i = fill ? 0 : *resume_at - 1; i < locals + part->plan.remote_count; i++) {
        struct hw_key *key = NULL;
        void *mem = NULL;
        int status = i < locals ? get_mem(search, lane_queue, i, &mem)
                                : hw_keys_get(lane_queue, part->plan.remote[i - locals],
                                              part->xfer->post.time, &key);

        if (status) {
            *resume_at = i + 1;
            return key ? ask_ahead(part, lane_queue, i - locals) : status;
        }
        if (fill && key) {
            part->keys[i - locals] = key;
            part->needs_flush |= key->needs_flush;
            part->movable |= key->movable;
        } else if (fill) {
            part->mems[i] = mem;
        }
    }
    *resume_at = 0;
    return HAUL_OK;
}

/*
 * A part with many regions is tried many times while its keys come. Only the last try goes through
 * all of them, and it trusts nothing from the tries before, since a key may have been closed.
 */
static int try_direct(const struct search *search, struct hw_lane_queue *lane_queue)
{
    struct hw_part *part = search->part;
    uint32_t *resume_at = &part->resume_at[lane_queue->channel->engine][hw_lane_index(lane_queue)];
    int status = *resume_at ? collect_keys(search, lane_queue, resume_at) : HAUL_OK;

    if (status)
        return status;
    part->mems = calloc(part->plan.local_count + 1, sizeof(void *));
    part->keys = calloc(part->plan.remote_count, sizeof(void *));
    status = part->mems && part->keys ? collect_keys(search, lane_queue, resume_at)
                                      : hw_no_memory("keys");
    if (!status && part->needs_flush && is_signal(part))
        status = hw_fail(HAUL_ENOPATH, "the counter's GPU needs a flush");
    if (status)
        hw_part_drop_route(part);
    return status;
}

static const char *why_host_memory_is_excluded(const struct hw_plan *plan,
                                               const struct hw_lane *lane)
{
    uint32_t wanted = (lane->flags & HW_LANE_NEEDS_SHARED ? HAUL_REGION_SHARED : 0) |
                      (lane->flags & HW_LANE_NEEDS_PINNED ? HAUL_REGION_PINNED : 0);

    if (!wanted || plan->remote[0]->memory != HAUL_MEMORY_HOST)
        return NULL;
    /* A direct lane finds out about the other regions from their keys. */
    for (uint32_t i = 0; i < (lane->pipe ? plan->remote_count : 1); i++)
        if (!(plan->remote[i]->flags & wanted))
            return wanted & HAUL_REGION_SHARED ? "the peer's region is not from mem_alloc()"
                                               : "the peer's region is not pinned";
    return NULL;
}

static bool is_disabled(const struct hw_config *config, const struct hw_lane *lane)
{
    char path[64];

    if (!config->disable[0])
        return false;
    snprintf(path, sizeof(path), "%s/%s", lane->conn->engine->ops->name, lane->name);
    return hw_list_has(config->disable, path);
}

/* Why the options, the flags or the kind of memory rule the lane out; or NULL. */
static const char *why_excluded(const struct hw_part *part, const struct hw_lane *lane)
{
    const struct hw_config *config = &part->xfer->session->agent->config;
    bool one_sided = part->xfer->flags & HAUL_XFER_ONE_SIDED;

    if (is_disabled(config, lane))
        return "the option disable names it";
    if (lane->pipe && one_sided)
        return "the transfer is one-sided";
    if (lane->pipe && config->staging == HW_STAGING_OFF)
        return "the option staging is off";
    if (lane->direct && !one_sided && !is_signal(part) && config->staging == HW_STAGING_ALWAYS)
        return "the option staging is always";
    return why_host_memory_is_excluded(&part->plan, lane);
}

static bool is_candidate(const struct hw_part *part, const struct hw_lane *lane)
{
    const struct hw_plan *plan = &part->plan;

    if (is_signal(part))
        return lane->flags & HW_LANE_SIGNALS && !(lane->flags & HW_LANE_RELAYS_SIGNALS &&
                                                  plan->remote[0]->memory == HAUL_MEMORY_CUDA);
    return lane->pairs & HW_PAIR(plan->local[0]->memory, plan->remote[0]->memory);
}

static double cost(const struct hw_part *part, const struct hw_lane *lane)
{
    const struct hw_plan *plan = &part->plan;
    double segment_ns = lane->segment_ns + (part->xfer->write ? 0 : lane->read_extra_ns);
    double fixed_ns =
        lane->fixed_ns + (plan->remote[0]->memory == HAUL_MEMORY_HOST ? lane->host_extra_ns : 0);

    return fixed_ns + segment_ns * (double)plan->segments + lane->byte_ns * (double)plan->bytes;
}

/* The cheapest of the candidates that are not in `*tried`, or NULL. */
static struct hw_lane_queue *next_lane_queue(const struct hw_part *part, struct hw_channel *channel,
                                             unsigned *tried)
{
    struct hw_lane_queue *best = NULL;

    for (unsigned i = 0; i < channel->conn.lane_count; i++) {
        struct hw_lane_queue *lane_queue = &channel->lane_queues[i];

        if (!(*tried >> i & 1) && is_candidate(part, lane_queue->lane) &&
            (!best || cost(part, lane_queue->lane) < cost(part, best->lane)))
            best = lane_queue;
    }
    if (best)
        *tried |= 1u << (best - channel->lane_queues);
    return best;
}

static void note(struct search *search, int engine, const struct hw_lane *lane, const char *reason,
                 bool is_denial)
{
    size_t start = strlen(search->why);

    hw_text_append(search->why, sizeof(search->why), "%s%s%s%s: %s", start ? "; " : "",
                   hw_engine_list[engine]->name, lane ? "/" : "", lane ? lane->name : "", reason);
    if (is_denial && !search->denial_end) {
        search->denial_end = strlen(search->why);
        search->denial_start = hw_min(start ? start + 2 : 0, search->denial_end);
        search->denied = lane;
    }
}

/* Whether the lane that was taken is a real loss against what was denied. */
static bool is_much_slower(const struct search *search, const struct hw_lane *taken)
{
    const struct hw_lane *denied = search->denied;

    if (!denied || denied->conn != taken->conn)
        return true;
    if (taken->conn->engine->ops->same_host_only)
        return taken->pipe;
    return cost(search->part, taken) >= MUCH_FASTER * cost(search->part, denied);
}

/*
 * Logs the path of a part that has just been routed, once for each peer and path. `denial` is "",
 * or says which much faster path failed and why; that is a warning, once for each peer.
 */
static void log_path(const struct hw_part *part, const char *denial)
{
    const struct hw_session *session = part->xfer->session;
    struct hw_initiator *initiator = hw_initiator_of(part->xfer->session);
    const char *engine = hw_engine_list[part->engine]->name;
    bool *told = &initiator->logged_path[part->engine][hw_lane_index(part->lane_queue)];

    if (!*told)
        hw_log(HAUL_LOG_INFO, "transfers to \"%s\" take %s/%s%s%s", session->name, engine,
               part->lane_name, part->why ? "; not " : "", part->why ? part->why : "");
    *told = true;
    if (denial[0] && !initiator->logged_denial) {
        hw_log(HAUL_LOG_WARN,
               "transfers to \"%s\" take %s/%s, since a much faster path was refused: %s",
               session->name, engine, part->lane_name, denial);
        initiator->logged_denial = true;
    }
}

static void take(struct search *search, struct hw_lane_queue *lane_queue)
{
    struct hw_part *part = search->part;

    part->lane_queue = lane_queue;
    LIST_INSERT_HEAD(&lane_queue->channel->routed, part, route_entry);
    part->engine = lane_queue->channel->engine;
    part->sealed = lane_queue->lane->flags & HW_LANE_SEALED;
    part->lane_name = lane_queue->lane->name;
    free(part->why);
    part->why = search->why[0] ? strdup(search->why) : NULL;
    if (is_signal(part))
        return;
    search->why[search->denial_end] = 0;
    log_path(part, search->denial_end && is_much_slower(search, lane_queue->lane)
                       ? search->why + search->denial_start
                       : "");
}

static int try_channel(struct search *search, struct hw_channel *channel)
{
    struct hw_lane_queue *lane_queue;
    unsigned tried = 0;

    while ((lane_queue = next_lane_queue(search->part, channel, &tried))) {
        const struct hw_lane *lane = lane_queue->lane;
        const char *reason = why_excluded(search->part, lane);
        int status = reason || lane->refused ? HAUL_ENOPATH
                     : lane->pipe            ? HAUL_OK
                                             : try_direct(search, lane_queue);

        if (!status)
            take(search, lane_queue);
        if (status >= 0)
            return status;
        if (status == HAUL_EDENIED)
            search->status = status;
        if (reason)
            note(search, channel->engine, lane, reason, false);
        else if (lane->refused) /* between hosts, the network just lacks what the lane needs */
            note(search, channel->engine, lane, lane->refused,
                 channel->conn.engine->ops->same_host_only);
        else
            note(search, channel->engine, lane, hw_error(), status != HAUL_EDENIED);
    }
    if (!tried && !is_signal(search->part))
        note(search, channel->engine, NULL, "it has no lane for this pair of memories", false);
    return HAUL_ENOPATH;
}

/* Fails if the options, the flags or the peer's place rule the engine out, and with HAUL_EDENIED if
 * a sandbox does. */
static int check_engine(const struct hw_xfer *xfer, int engine)
{
    const struct hw_session *session = xfer->session;
    const struct hw_engine_slot *slot = &session->agent->engines[engine];

    if (!slot->allowed)
        return hw_fail(HAUL_ENOPATH, "the option engine is \"%s\"", session->agent->config.engines);
    if (slot->engine.ops->same_host_only && xfer->flags & HAUL_XFER_NETWORK)
        return hw_fail(HAUL_ENOPATH, "the transfer asks for the network");
    if (slot->engine.ops->same_host_only && session->link.shm_error[0])
        return hw_fail(HAUL_EDENIED, "the link has no shared memory (%s)", session->link.shm_error);
    if (slot->engine.ops->same_host_only && !nt_link_is_local(&session->link))
        return hw_fail(HAUL_ENOPATH, "the peer is on another host or in another network namespace, "
                                     "or one end has set notify=tcp");
    return HAUL_OK;
}

/* As get_channel(), and notes why not. */
static int connect_engine(struct search *search, int engine, struct hw_channel **channel)
{
    const struct hw_xfer *xfer = search->part->xfer;
    struct hw_session *session = xfer->session;
    int status = check_engine(xfer, engine);

    if (status) {
        note(search, engine, NULL, hw_error(), status == HAUL_EDENIED);
        return status;
    }
    status = get_channel(session, engine, xfer->post.time, search->may_wait, channel);
    if (status < 0)
        note(search, engine, NULL, hw_error(),
             hw_initiator_of(session)->refusals[engine].is_denial);
    return status;
}

/*
 * Goes through the engines in order. A signal's part may end up without a lane, if the first engine
 * to connect has none for it. The signal then goes over the link.
 */
static int route_part(struct hw_part *part, bool may_wait)
{
    struct search search;

    if (part->lane_queue && part->lane_queue->channel->state == HW_CHANNEL_READY &&
        !part->lane_queue->lane->refused && !part->stale)
        return HAUL_OK;
    hw_part_drop_route(part);
    search.part = part;
    search.may_wait = may_wait;
    search.status = HAUL_ENOPATH;
    search.why[0] = 0;
    search.denial_end = 0;
    for (int engine = 0; engine < HW_ENGINES; engine++) {
        struct hw_channel *channel = NULL;
        int status = connect_engine(&search, engine, &channel);
        bool reached = !status;

        if (reached)
            status = try_channel(&search, channel);
        if (status >= 0)
            return status;
        if (reached && is_signal(part))
            break;
    }
    if (is_signal(part))
        return HAUL_OK;
    return hw_fail(search.status, "no path to \"%s\": %s", part->xfer->session->name, search.why);
}

/* The transfer has nothing in flight. If it is the only one, no other loses by a new connection. */
static void close_outdated(const struct hw_xfer *xfer)
{
    struct hw_channel *channel;

    FOR_EACH_CHANNEL(channel, xfer->session)
        if (channel->conn.outdated &&
            TAILQ_FIRST(&hw_initiator_of(xfer->session)->active) == xfer &&
            !TAILQ_NEXT(xfer, active_entry))
            hw_conn_fail(&channel->conn, hw_fail(HAUL_EIO, "a new connection can do better"));
}

static bool is_staged(const struct hw_xfer *xfer)
{
    for (unsigned i = 0; i < xfer->part_count; i++)
        if (xfer->parts[i].lane_queue->lane->pipe)
            return true;
    return false;
}

int hw_route(struct hw_xfer *xfer, bool may_wait)
{
    const struct hw_session *session = xfer->session;
    /*
     * Wait for the link. One that has just gone down is about to fail the transfer, with the cause.
     */
    int status = session->was_up && session->link.state != NT_DOWN ? HAUL_OK : HAUL_PENDING;

    HW_ASSERT_LOCKED(xfer->session);
    close_outdated(xfer);
    for (unsigned i = 0; i < xfer->part_count && !status; i++)
        status = route_part(&xfer->parts[i], may_wait);
    if (!status && xfer->post.flags & HW_POST_SIGNAL)
        status = route_part(&xfer->signal_part, may_wait);
    if (!status && hw_initiator_of(session)->proofs_unacked && is_staged(xfer))
        status = HAUL_PENDING; /* its request could overtake a proof on the link */
    xfer->routed_once |= !status;
    return status;
}

int hw_route_between_gpus(struct hw_session *session, int device, int64_t since,
                          struct hw_lane_queue **lane_queue)
{
    const struct hw_config *config = &session->agent->config;
    const struct hw_extent local = {.memory = HAUL_MEMORY_CUDA, .device = device};
    struct hw_channel *channel = NULL;
    int status = HAUL_ENOPATH;

    for (int engine = 0; engine < HW_ENGINES && status < 0; engine++)
        if (hw_engine_list[engine]->same_host_only && session->agent->engines[engine].allowed &&
            config->staging != HW_STAGING_ALWAYS)
            status = get_channel(session, engine, since, true, &channel);
    for (unsigned i = 0; !status && channel && i < channel->conn.lane_count; i++) {
        struct hw_lane *lane = channel->lane_queues[i].lane;

        *lane_queue = &channel->lane_queues[i];
        if (lane->direct && lane->pairs & HW_PAIR(HAUL_MEMORY_CUDA, HAUL_MEMORY_CUDA) &&
            !lane->refused && !is_disabled(config, lane))
            return lane->direct->check_local(lane, &local, NULL);
    }
    return status ? status : HAUL_ENOPATH;
}
