/* Asks the target for keys, has the lanes import them, and closes them. */
#include "plugin/core/initiator/keys.h"

#include "plugin/base/error.h"
#include "plugin/core/initiator/uses.h"

/*
 * A key that was refused for a shortage or a missing blob is asked for again by transfers that are
 * posted this much later.
 */
#define ASK_AGAIN_AFTER (50 * HW_MS)

struct cached_key {
    struct hw_index_node node; /* in its channel's index: by the region's id, then the lane */
    struct hw_key key;
    struct hw_xfer_queue waiting; /* the transfers to move on once it is no longer pending */
    int status;                   /* HAUL_PENDING until it is usable or refused */
    bool imported;                /* the lane has taken it, and must get key_close() */
    char *reason;
    int64_t asked_at;
    int64_t resolved_at;
};

static struct cached_key *cached_at(struct hw_index_node *node)
{
    return HW_INDEX_OWNER(node, struct cached_key, node);
}

static struct cached_key *find(const struct hw_lane_queue *lane_queue, uint64_t id)
{
    return cached_at(hw_index_find(&lane_queue->channel->keys, id, hw_lane_index(lane_queue)));
}

/* NULL without memory. */
static struct cached_key *ask(struct hw_lane_queue *lane_queue, const struct hw_extent *region)
{
    uint8_t head[HW_HEAD_SIZE];
    struct hw_writer message = hw_writer_on(head, sizeof(head));
    struct cached_key *cached = calloc(1, sizeof(*cached));

    if (!cached)
        return NULL;
    cached->key =
        (struct hw_key){lane_queue->lane, &hw_region_ref_hold(hw_region_ref_of(region))->extent};
    cached->status = HAUL_PENDING;
    cached->asked_at = hw_now();
    TAILQ_INIT(&cached->waiting);
    hw_index_add(&lane_queue->channel->keys, &cached->node, region->id, hw_lane_index(lane_queue));
    hw_key_put_header(&message, lane_queue, region->id);
    hw_put_int(&message, region->address, 8);
    hw_put_int(&message, region->length, 8);
    hw_put_int(&message, region->flags & HAUL_REGION_READ_ONLY, 4);
    hw_session_send(lane_queue->channel->session, HW_FRAME_KEY_ASK, &message, NULL);
    return cached;
}

static void wake_waiting(struct cached_key *cached)
{
    while (!TAILQ_EMPTY(&cached->waiting))
        hw_xfer_schedule(TAILQ_FIRST(&cached->waiting));
}

static void resolve(struct cached_key *cached, int status)
{
    cached->status = status;
    cached->resolved_at = hw_now();
    if (status < 0)
        cached->reason = strdup(hw_error());
    wake_waiting(cached);
}

void hw_key_done(struct hw_key *key, int status)
{
    struct cached_key *cached = HW_CONTAINER(key, struct cached_key, key);

    HW_ASSERT_LOCKED(hw_session_of(key->lane->conn));
    if (cached->status != HAUL_PENDING)
        return;
    hw_channel_of(key->lane->conn)->importing--;
    resolve(cached, status);
}

static void close_key(struct cached_key *cached)
{
    const struct hw_lane *lane = cached->key.lane;

    if (!cached->imported && cached->status == HAUL_PENDING)
        hw_channel_of(lane->conn)->abandoned_asks++;
    if (cached->imported && cached->status == HAUL_PENDING)
        hw_key_done(&cached->key, HAUL_ECANCELED);
    if (cached->imported && lane->direct->key_close)
        lane->direct->key_close(&cached->key);
    wake_waiting(cached);
    hw_index_remove(&hw_channel_of(lane->conn)->keys, &cached->node);
    hw_region_ref_put(hw_region_ref_of(cached->key.region));
    free(cached->reason);
    free(cached);
}

static bool is_worth_asking_again(const struct cached_key *cached, int64_t posted_at)
{
    if (cached->key.early)
        return cached->status < 0;
    return (cached->status == HAUL_ERESOURCE || cached->status == HAUL_EDENIED) &&
           posted_at > cached->resolved_at + ASK_AGAIN_AFTER;
}

int hw_keys_get(struct hw_lane_queue *lane_queue, const struct hw_extent *region, int64_t posted_at,
                struct hw_key **key)
{
    struct cached_key *cached = find(lane_queue, region->id);

    if (cached && is_worth_asking_again(cached, posted_at)) {
        close_key(cached);
        cached = NULL;
    }
    if (!cached && !(cached = ask(lane_queue, region)))
        return hw_no_memory("a key");
    if (cached->status < 0)
        return hw_fail(cached->status, "%s", cached->reason ? cached->reason : "out of memory");
    if (cached->key.refused)
        return hw_fail(HAUL_ENOPATH, "%s", cached->key.refused);
    *key = &cached->key;
    return cached->status;
}

bool hw_keys_ask_early(struct hw_lane_queue *lane_queue, const struct hw_extent *region)
{
    struct cached_key *cached = find(lane_queue, region->id) ? NULL : ask(lane_queue, region);

    if (cached)
        cached->key.early = true;
    return cached;
}

bool hw_keys_is_pending(const struct hw_lane_queue *lane_queue, uint64_t id)
{
    const struct cached_key *cached = find(lane_queue, id);

    return cached && cached->status == HAUL_PENDING;
}

void hw_keys_await(struct hw_key *key, struct hw_xfer *xfer)
{
    hw_xfer_move(xfer, &HW_CONTAINER(key, struct cached_key, key)->waiting);
}

static void import(struct hw_lane_queue *lane_queue, struct cached_key *cached,
                   const struct hw_msg *msg)
{
    cached->imported = true;
    lane_queue->channel->importing++;

    int status = lane_queue->lane->direct->key_import(&cached->key, msg);

    cached->imported = status >= 0;
    if (status != HAUL_PENDING)
        hw_key_done(&cached->key, status);
}

/*
 * The target refuses all keys after its peer_revoke(), and those of a suspended region. That ends,
 * so the refusal fails only the transfers that were posted before the request: later ones ask
 * again. And an answer does not say which request it belongs to. If it may belong to an abandoned
 * one, all ask again.
 */
static void on_access_revoked(struct hw_session *session, struct cached_key *cached,
                              const char *reason)
{
    struct hw_channel *channel = hw_channel_of(cached->key.lane->conn);

    if (channel->abandoned_asks)
        channel->abandoned_asks--;
    else
        hw_uses_abort(session, cached->key.region->id, cached->asked_at,
                      hw_fail(HAUL_EREVOKED, "peer \"%s\": %s", session->name, reason));
    cached->status = HAUL_EREVOKED;
    close_key(cached);
}

void hw_keys_on_frame(struct hw_session *session, struct hw_reader *in,
                      const struct nt_frame *frame)
{
    char reason[HW_REASON_SIZE];
    uint64_t id;
    struct hw_lane_queue *lane_queue = hw_key_get_header(session, in, &id);
    uint64_t flags = hw_get_int(in, 1);
    int status = hw_get_outcome(in, reason);

    if (!lane_queue || in->bad)
        return;

    struct cached_key *cached = find(lane_queue, id);

    if (!cached || cached->imported || cached->status != HAUL_PENDING)
        return;
    cached->key.movable = flags & HW_KEY_MOVABLE;
    if (status == HAUL_EREVOKED)
        on_access_revoked(session, cached, reason);
    else if (status)
        resolve(cached, hw_fail(status, "at the peer: %s", reason));
    else
        import(lane_queue, cached,
               &(struct hw_msg){in->data, in->left, frame->fds, frame->fd_count});
}

void hw_keys_free(struct hw_channel *channel)
{
    struct cached_key *cached;

    while ((cached = cached_at(hw_index_at(&channel->keys, 0))))
        close_key(cached);
}

static void drop_direct_route(struct hw_part *part, void *arg)
{
    if (part->lane_queue && part->lane_queue->lane->direct)
        hw_part_drop_route(part);
}

static void drop_all(struct hw_channel *channel)
{
    struct hw_part *next;

    for (struct hw_part *part = LIST_FIRST(&channel->routed); part; part = next) {
        next = LIST_NEXT(part, route_entry);
        drop_direct_route(part, NULL);
    }
    hw_keys_free(channel);
}

/* Routes point at their keys, so they go first. */
static void drop_one(struct hw_channel *channel, uint64_t id)
{
    struct cached_key *cached;

    if (hw_index_first_of(&channel->keys, id, 0))
        hw_uses_of_remote(channel->session, id, drop_direct_route, NULL);
    while ((cached = cached_at(hw_index_first_of(&channel->keys, id, 0))))
        close_key(cached);
}

void hw_keys_drop(struct hw_session *session, uint64_t id)
{
    struct hw_channel *channel;

    HW_ASSERT_LOCKED(session);
    FOR_EACH_CHANNEL(channel, session) {
        if (id == HW_ALL_REGIONS)
            drop_all(channel);
        else
            drop_one(channel, id);
    }
}
