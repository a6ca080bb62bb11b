/* Indexes a session's transfers by the regions that they name, on demand. */
#include "plugin/core/initiator/uses.h"

/* One region of one part. Its node is ordered by the region's id. */
struct hw_use {
    struct hw_index_node node;
    struct hw_index *index;
    struct hw_part *part;
};

/* The signal's part counts as the last one. */
static struct hw_part *part_at(struct hw_xfer *xfer, unsigned position)
{
    return position < xfer->part_count ? &xfer->parts[position] : &xfer->signal_part;
}

static uint32_t count_of(const struct hw_part *part, int side)
{
    return side == LOCAL ? part->plan.local_count : part->plan.remote_count;
}

static uint64_t id_at(const struct hw_part *part, int side, uint32_t position)
{
    return (side == LOCAL ? part->plan.local : part->plan.remote)[position]->id;
}

void hw_uses_add(struct hw_xfer *xfer)
{
    if (!xfer->has_uses)
        LIST_INSERT_HEAD(&hw_initiator_of(xfer->session)->unindexed, xfer, unindexed_entry);
    xfer->has_uses = true;
}

void hw_uses_remove(struct hw_xfer *xfer)
{
    struct hw_use *uses = xfer->uses.items;

    HW_ASSERT_LOCKED(xfer->session);
    if (xfer->has_uses && !uses)
        LIST_REMOVE(xfer, unindexed_entry);
    xfer->has_uses = false;
    if (!uses)
        return;
    for (size_t i = 0; i < xfer->uses.count; i++)
        hw_index_remove(uses[i].index, &uses[i].node);
    hw_array_free(&xfer->uses);
}

/* False without memory. */
static bool put_in_index(struct hw_initiator *initiator, struct hw_xfer *xfer)
{
    size_t count = 0;

    for (unsigned i = 0; i <= xfer->part_count; i++)
        count += (size_t)count_of(part_at(xfer, i), LOCAL) + count_of(part_at(xfer, i), REMOTE);
    if (!hw_array_reserve(&xfer->uses, count, sizeof(struct hw_use)))
        return false;
    for (unsigned i = 0; i <= xfer->part_count; i++) {
        struct hw_part *part = part_at(xfer, i);

        for (int side = LOCAL; side <= REMOTE; side++) {
            for (uint32_t k = 0; k < count_of(part, side); k++) {
                struct hw_use *use = (struct hw_use *)xfer->uses.items + xfer->uses.count++;

                *use = (struct hw_use){.index = &initiator->uses[side], .part = part};
                hw_index_add(use->index, &use->node, id_at(part, side, k), (uintptr_t)use);
            }
        }
    }
    LIST_REMOVE(xfer, unindexed_entry);
    return true;
}

/* A revocation must not fail, so a transfer that there was no memory to index is searched. */
static void search(struct hw_xfer *xfer, int side, uint64_t id, hw_use_fn fn, void *arg)
{
    for (unsigned i = 0; i <= xfer->part_count; i++)
        for (uint32_t k = 0; k < count_of(part_at(xfer, i), side); k++)
            if (id_at(part_at(xfer, i), side, k) == id)
                fn(part_at(xfer, i), arg);
}

static void iter(struct hw_session *session, int side, uint64_t id, hw_use_fn fn, void *arg)
{
    struct hw_initiator *initiator = hw_initiator_of(session);
    struct hw_xfer *next;

    HW_ASSERT_LOCKED(session);
    for (struct hw_xfer *xfer = LIST_FIRST(&initiator->unindexed); xfer; xfer = next) {
        next = LIST_NEXT(xfer, unindexed_entry);
        if (!put_in_index(initiator, xfer))
            search(xfer, side, id, fn, arg);
    }
    for (struct hw_index_node *node = hw_index_first_of(&initiator->uses[side], id, 0); node;
         node = hw_index_next_of(node))
        fn(HW_CONTAINER(node, struct hw_use, node)->part, arg);
}

void hw_uses_of_local(struct hw_session *session, uint64_t id, hw_use_fn fn, void *arg)
{
    iter(session, LOCAL, id, fn, arg);
}

void hw_uses_of_remote(struct hw_session *session, uint64_t id, hw_use_fn fn, void *arg)
{
    iter(session, REMOTE, id, fn, arg);
}

/* The signal's part keeps its region through later posts that have no signal. */
static bool is_active(const struct hw_part *part)
{
    const struct hw_xfer *xfer = part->xfer;

    return xfer->phase != HW_PHASE_IDLE &&
           (part != &xfer->signal_part || xfer->post.flags & HW_POST_SIGNAL);
}

struct verdict {
    int64_t posted_by;
    int status;
};

static void abort_if_active(struct hw_part *part, void *arg)
{
    const struct verdict *verdict = arg;

    if (is_active(part) && part->xfer->post.time <= verdict->posted_by)
        hw_xfer_abort(part->xfer, verdict->status);
}

static void note_if_active(struct hw_part *part, void *any)
{
    *(bool *)any |= is_active(part);
}

/* For HW_ALL_REGIONS, a transfer's first part stands for the whole. */
static void walk_active(struct hw_session *session, uint64_t id, hw_use_fn fn, void *arg)
{
    struct hw_xfer_queue *active = &hw_initiator_of(session)->active;
    struct hw_xfer *xfer;

    if (id == HW_ALL_REGIONS) {
        TAILQ_FOREACH(xfer, active, active_entry)
            fn(part_at(xfer, 0), arg);
    } else if (!TAILQ_EMPTY(active)) {
        iter(session, REMOTE, id, fn, arg);
    }
}

void hw_uses_abort(struct hw_session *session, uint64_t id, int64_t posted_by, int status)
{
    walk_active(session, id, abort_if_active, &(struct verdict){posted_by, status});
}

bool hw_uses_any_active(struct hw_session *session, uint64_t id)
{
    bool any = false;

    walk_active(session, id, note_if_active, &any);
    return any;
}
