#include "plugin/core/grant.h"

#include "plugin/base/error.h"
#include "plugin/core/revoke.h"
#include "plugin/core/xfer.h"

/* A key that was refused for a shortage is asked for again by transfers posted this much later. */
#define ASK_AGAIN_AFTER (50 * HW_MS)

struct grant {
    struct hw_key key;
    int status;    /* HAUL_PENDING until it is usable or refused */
    bool imported; /* key_close() is owed */
    char *reason;
    int64_t settled_at;
};

/* A channel's are sorted by region. */
struct entry {
    uint64_t id;
    struct grant *lanes[HW_MAX_LANES];
};

static unsigned lane_index(const struct hw_track *track)
{
    return (unsigned)(track - track->channel->tracks);
}

/* Every frame about a key starts with this. */
static void put_subject(struct hw_writer *out, const struct hw_track *track, uint64_t id)
{
    hw_put_int(out, track->channel->conn.engine->ops->wire_id, 1);
    hw_put_int(out, lane_index(track), 1);
    hw_put_int(out, id, 8);
}

/* NULL if the channel has begun to close meanwhile. */
static struct hw_track *get_subject(struct hw_session *session, struct hw_reader *in, uint64_t *id)
{
    int engine = hw_engine_index((unsigned)hw_get_int(in, 1));
    size_t lane = hw_get_int(in, 1);

    *id = hw_get_int(in, 8);

    struct hw_channel *channel = engine < 0 || in->bad ? NULL : session->channels[engine];

    if (!channel || channel->state > HW_CHANNEL_READY)
        return NULL;
    if (lane >= channel->conn.lane_count || !channel->conn.lanes[lane]->direct) {
        in->bad = true;
        return NULL;
    }
    /* The initiator can be ready a moment before the target. */
    channel->tracks[lane].lane = channel->conn.lanes[lane];
    channel->tracks[lane].channel = channel;
    return &channel->tracks[lane];
}

static int ask(struct hw_track *track, const struct hw_extent *region, struct grant **out)
{
    uint8_t head[HW_HEAD_SIZE];
    struct hw_writer message = hw_writer_on(head, sizeof(head));

    *out = calloc(1, sizeof(**out));
    if (!*out)
        return hw_no_memory("a key");
    (*out)->key = (struct hw_key){track->lane, &hw_area_hold(hw_area_of(region))->extent};
    (*out)->status = HAUL_PENDING;
    put_subject(&message, track, region->id);
    hw_put_int(&message, region->address, 8);
    hw_put_int(&message, region->length, 8);
    hw_put_int(&message, region->flags & HAUL_REGION_READ_ONLY, 4);
    hw_session_send(track->channel->session, HW_FRAME_KEY_ASK, &message, NULL);
    return HAUL_PENDING;
}

static void close_grant(struct grant **slot);

int hw_grant_get(struct hw_track *track, const struct hw_extent *region, int64_t posted_at,
                 struct hw_key **key)
{
    struct hw_array *grants = &track->channel->grants;
    size_t index;
    struct entry *entry = hw_array_find(grants, region->id, sizeof(*entry), &index);

    if (!entry) {
        entry = hw_array_insert(grants, index, sizeof(*entry));
        if (!entry)
            return hw_no_memory("a key");
        *entry = (struct entry){region->id};
    }

    struct grant **slot = &entry->lanes[lane_index(track)];
    struct grant *grant = *slot;

    if (grant && grant->status == HAUL_ERESOURCE && posted_at > grant->settled_at + ASK_AGAIN_AFTER)
        close_grant(slot);
    if (!*slot)
        return ask(track, region, slot);
    if (grant->status < 0)
        return hw_fail(grant->status, "%s", grant->reason ? grant->reason : "out of memory");
    *key = &grant->key;
    return grant->status;
}

static void settle(struct grant *grant, int status)
{
    grant->status = status;
    grant->settled_at = hw_now();
    if (status < 0)
        grant->reason = strdup(hw_error());
    hw_session_of(grant->key.lane->conn)->initiator.reroute = true;
}

void hw_key_done(struct hw_key *key, int status)
{
    struct grant *grant = HW_CONTAINER(key, struct grant, key);

    if (grant->status != HAUL_PENDING)
        return;
    hw_channel_of(key->lane->conn)->importing--;
    settle(grant, status);
}

static void close_grant(struct grant **slot)
{
    struct grant *grant = *slot;

    if (!grant)
        return;

    const struct hw_direct_ops *ops = grant->key.lane->direct;

    if (grant->imported && grant->status == HAUL_PENDING)
        hw_key_done(&grant->key, HAUL_ECANCELED);
    if (grant->imported && ops->key_close)
        ops->key_close(&grant->key);
    hw_area_put(hw_area_of(grant->key.region));
    free(grant->reason);
    free(grant);
    *slot = NULL;
}

static void import(struct hw_track *track, struct grant *grant, const struct hw_parcel *parcel)
{
    grant->imported = true;
    track->channel->importing++;

    int status = track->lane->direct->key_import(&grant->key, parcel);

    grant->imported = status >= 0;
    if (status != HAUL_PENDING)
        hw_key_done(&grant->key, status);
}

/* Being barred ends, so it is not remembered: the transfers that waited fail, and later ones ask
 * again. */
static void on_barred(struct hw_session *session, struct grant **slot, const char *reason)
{
    uint64_t id = (*slot)->key.region->id;
    struct hw_xfer *xfer;

    TAILQ_FOREACH(xfer, &session->initiator.active, active_entry)
        if (hw_xfer_names_remote(xfer, id))
            hw_order_abort(xfer, hw_fail(HAUL_EREVOKED, "peer \"%s\": %s", session->name, reason));
    close_grant(slot);
}

void hw_grant_on_key(struct hw_session *session, struct hw_reader *in, const struct nt_frame *frame)
{
    char reason[HW_REASON_SIZE];
    uint64_t id;
    size_t index;
    struct hw_track *track = get_subject(session, in, &id);
    int status = hw_get_outcome(in, reason);

    if (!track || in->bad)
        return;

    struct entry *entry = hw_array_find(&track->channel->grants, id, sizeof(*entry), &index);
    struct grant *grant = entry ? entry->lanes[lane_index(track)] : NULL;

    if (!grant || grant->imported || grant->status != HAUL_PENDING)
        return;
    if (status == HAUL_EREVOKED)
        on_barred(session, &entry->lanes[lane_index(track)], reason);
    else if (status)
        settle(grant, hw_fail(status, "at the peer: %s", reason));
    else
        import(track, grant, &(struct hw_parcel){in->data, in->left, frame->fds, frame->fd_count});
}

static int export(struct hw_track *track, struct hw_region *region, struct hw_parcel *parcel)
{
    struct hw_session *session = track->channel->session;
    struct hw_lane *lane = track->lane;
    void *mem;
    int status = lane->refused ? hw_fail(HAUL_ENOPATH, "%s", lane->refused)
                               : hw_region_mem(region, track->channel->engine, true, &mem);

    if (!status)
        status = hw_revoke_note_export(session, region->area.extent.id, lane);
    return status ? status : lane->direct->key_export(lane, &region->area.extent, mem, parcel);
}

/* Nothing checks a direct access here, so the initiator must know the region as it is. */
static int check_claim(const struct hw_extent *region, const struct hw_extent *claim)
{
    if (claim->address != region->address || claim->length != region->length)
        return hw_fail(HAUL_ERANGE, "the region lies elsewhere than the blob says");
    if (region->flags & ~claim->flags & HAUL_REGION_READ_ONLY)
        return hw_fail(HAUL_EDENIED, "the region is read-only, though the blob does not say so");
    return HAUL_OK;
}

void hw_grant_on_ask(struct hw_session *session, struct hw_reader *in)
{
    uint8_t head[HW_HEAD_SIZE];
    struct hw_writer out = hw_writer_on(head, sizeof(head));
    struct hw_parcel parcel = {0};
    struct hw_region *region;
    struct hw_extent claim = {0};
    uint64_t id;
    struct hw_track *track = get_subject(session, in, &id);

    claim.address = hw_get_int(in, 8);
    claim.length = hw_get_int(in, 8);
    claim.flags = (uint32_t)hw_get_int(in, 4);
    if (!track || in->bad)
        return;

    int status = hw_access_check(session, session->target.epoch);

    if (!status && hw_access_region(session, id, false, &region))
        return; /* the revocation is the answer */
    if (!status)
        status = check_claim(&region->area.extent, &claim);
    if (!status)
        status = export(track, region, &parcel);
    put_subject(&out, track, id);
    hw_put_outcome(&out, status, hw_error());
    hw_session_send(session, HW_FRAME_KEY, &out, status ? NULL : &parcel);
}

static void close_entry(struct entry *entry)
{
    for (unsigned i = 0; i < HW_MAX_LANES; i++)
        close_grant(&entry->lanes[i]);
}

void hw_grants_free(struct hw_channel *channel)
{
    struct entry *entries = channel->grants.items;

    for (size_t i = 0; i < channel->grants.count; i++)
        close_entry(&entries[i]);
    hw_array_free(&channel->grants);
}

static void drop(struct hw_channel *channel, uint64_t id)
{
    size_t index;
    struct entry *entry = hw_array_find(&channel->grants, id, sizeof(*entry), &index);
    struct hw_part *next;

    if (!entry && id != HW_ALL_REGIONS)
        return;
    for (struct hw_part *part = LIST_FIRST(&channel->routed); part; part = next) {
        next = LIST_NEXT(part, route_entry);
        if (part->track->lane->direct && hw_plan_names_remote(&part->plan, id))
            hw_route_drop(part);
    }
    if (entry) {
        close_entry(entry);
        hw_array_remove(&channel->grants, index, sizeof(*entry));
    } else {
        hw_grants_free(channel);
    }
}

void hw_grants_drop(struct hw_session *session, uint64_t id)
{
    for (int i = 0; i < HW_ENGINES; i++)
        if (session->channels[i])
            drop(session->channels[i], id);
}
