/* Finds the regions of a transfer's blocks, and sorts the blocks by kind of memory. */
#include "plugin/core/initiator/plan_builder.h"

#include <inttypes.h>
#include <sys/mman.h>

#include "plugin/base/error.h"

#define HUGE_PAGE (2 * HW_MIB)
/* Up to this many regions, each new one is moved to its place in a side's index at once. */
#define SHORT_INDEX 1024

static int by_address(const void *a, const void *b)
{
    uint64_t left = ((const struct index_entry *)a)->address;
    uint64_t right = ((const struct index_entry *)b)->address;

    return (left > right) - (left < right);
}

/*
 * A long index takes new regions in only when their number has doubled, or it would cost quadratic
 * time. A region that is named again before that is listed twice, which does no harm.
 */
static bool index_in_bulk(struct side *side)
{
    if (side->extents.count < 2 * side->index.count)
        return true;
    if (!hw_array_reserve(&side->index, side->extents.count, sizeof(struct index_entry)))
        return false;

    struct index_entry *entries = side->index.items;

    for (uint32_t i = (uint32_t)side->index.count; i < side->extents.count; i++)
        entries[i] = (struct index_entry){extent_at(side, i)->address, extent_at(side, i), i};
    side->index.count = side->extents.count;
    qsort(entries, side->index.count, sizeof(*entries), by_address);
    return true;
}

static bool index_side(struct side *side)
{
    if (side->index.count >= SHORT_INDEX)
        return index_in_bulk(side);
    while (side->index.count < side->extents.count) {
        uint32_t position = (uint32_t)side->index.count;
        const struct hw_extent *extent = extent_at(side, position);
        size_t at = hw_array_search(&side->index, extent->address, sizeof(struct index_entry));
        struct index_entry *entry = hw_array_insert(&side->index, at, sizeof(*entry));

        if (!entry)
            return false;
        *entry = (struct index_entry){extent->address, extent, position};
    }
    return true;
}

/* The side's count of regions if it lacks this one. */
static uint32_t position_in(const struct side *side, const struct hw_extent *extent)
{
    const struct index_entry *entries = side->index.items;

    if (side->extents.count && extent_at(side, 0)->id == extent->id)
        return 0;
    for (size_t at = hw_array_search(&side->index, extent->address, sizeof(*entries));
         at < side->index.count && entries[at].address == extent->address; at++)
        if (entries[at].extent->id == extent->id)
            return entries[at].position;
    return (uint32_t)side->extents.count;
}

/*
 * The region's position in the side, where it is added if it is new: the side then takes over the
 * reference, and `*found` becomes NULL. Layers seldom come back to a region, so for them no index
 * is kept, and one that does is listed again.
 */
static int place(const struct builder *builder, struct side *side, const struct hw_extent **found,
                 uint32_t *position)
{
    uint32_t count = (uint32_t)side->extents.count;
    bool indexed = !builder->has_layers;

    *position = indexed ? position_in(side, *found)
                        : count - (count && extent_at(side, count - 1) == *found);
    if (*position < count)
        return HAUL_OK;
    /* Where two layers have a region each, all are likely to. */
    if (!hw_array_reserve(&side->extents,
                          count == 1 && !indexed ? hw_min(builder->part_builder->room, SHORT_INDEX)
                                                 : count + 1,
                          sizeof(void *)))
        return hw_no_memory("a transfer's regions");
    ((const struct hw_extent **)side->extents.items)[side->extents.count++] = *found;
    *found = NULL;
    return !count || !indexed || index_side(side) ? HAUL_OK : hw_no_memory("a transfer's regions");
}

static bool same_kind(const struct hw_extent *a, const struct hw_extent *b, uint32_t flags)
{
    return a->memory == b->memory && a->device == b->device && !((a->flags ^ b->flags) & flags);
}

/* Faulting a long list in by small pages would cost as much as building it. */
static struct hw_seg *allocate_segs(uint64_t count)
{
    size_t size = count * sizeof(struct hw_seg);
    void *segs = NULL;

    if (size < HUGE_PAGE)
        return malloc(size);
    if (posix_memalign(&segs, HUGE_PAGE, size))
        return NULL;
    madvise(segs, size & ~(HUGE_PAGE - 1), MADV_HUGEPAGE);
    return segs;
}

static int choose_part(struct builder *builder, const struct hw_extent *const extents[2],
                       uint64_t entry)
{
    struct part_builder *part_builders = builder->part_builders.items;

    for (size_t i = builder->first_part_builder; i < builder->part_builders.count; i++) {
        builder->part_builder = &part_builders[i];
        if (same_kind(extent_at(&part_builders[i].sides[LOCAL], 0), extents[LOCAL], 0) &&
            same_kind(extent_at(&part_builders[i].sides[REMOTE], 0), extents[REMOTE],
                      HAUL_REGION_SHARED))
            return HAUL_OK;
    }
    builder->part_builder = hw_array_insert(&builder->part_builders, builder->part_builders.count,
                                            sizeof(*part_builders));
    if (!builder->part_builder)
        return hw_no_memory("a transfer");
    *builder->part_builder = (struct part_builder){.room = builder->count - entry};
    builder->part_builder->plan.segs = allocate_segs(builder->part_builder->room);
    return builder->part_builder->plan.segs ? HAUL_OK : hw_no_memory("a transfer's blocks");
}

struct hw_region_ref *hw_region_set_find(const struct hw_region_set *allowed, int side,
                                         uint64_t address, uint64_t length)
{
    for (uint32_t i = 0; i < allowed->counts[side]; i++) {
        const struct hw_extent *region = allowed->regions[side][i];

        if (region && hw_within(address, length, region->address, region->length))
            return hw_region_ref_hold(hw_region_ref_of(region));
    }
    return NULL;
}

/* Whether the region of the last entry also takes this one's range on that side. */
static bool fits_last(const struct builder *builder, int side, uint64_t entry, uint64_t address,
                      uint64_t length)
{
    const struct hw_extent *last = builder->extents[side];

    return last && hw_within(address, length, last->address, last->length) &&
           (!builder->ids[side] || builder->ids[side][entry] == last->id);
}

/* Returns a new reference to the region that an entry names or lies in, or NULL. */
static struct hw_region_ref *search(const struct builder *builder, int side, uint64_t entry,
                                    uint64_t address, uint64_t length)
{
    struct hw_session *session = builder->xfer->session;
    struct hw_region_ref *last =
        builder->extents[side] ? hw_region_ref_of(builder->extents[side]) : NULL;
    struct hw_region_table *table =
        side ? &hw_initiator_of(session)->regions : &session->agent->regions;
    const bool is_written = side == builder->xfer->write;

    if (last && fits_last(builder, side, entry, address, length))
        return hw_region_ref_hold(last);
    if (builder->ids[side])
        return last ? hw_region_table_following_id(table, last, builder->ids[side][entry])
                    : hw_region_table_by_id(table, builder->ids[side][entry]);
    if (builder->xfer->allowed)
        return hw_region_set_find(builder->xfer->allowed, side, address, length);
    if (last && builder->has_layers)
        return hw_region_table_following(table, last, address, length, is_written);
    return hw_region_table_by_range(table, address, length, is_written);
}

int hw_plan_region_gone(const struct hw_session *session, int side, uint64_t id)
{
    if (side == LOCAL)
        return hw_fail(HAUL_EREVOKED, "the local region %" PRIu64 " is deregistered", id);
    return hw_fail(HAUL_EREVOKED,
                   "peer \"%s\" has deregistered region %" PRIu64 ", or it is not loaded: look "
                   "it up again",
                   session->name, id);
}

static int find_region(struct builder *builder, int side, uint64_t entry, uint64_t address,
                       uint64_t length, const struct hw_extent **extent)
{
    const bool is_written = side == builder->xfer->write;
    const bool wraps = length > UINT64_MAX - address;
    struct hw_region_ref *ref = wraps ? NULL : search(builder, side, entry, address, length);
    const char *problem = NULL;
    int status = HAUL_ERANGE;

    if (wraps)
        problem = "wraps around";
    else if (!ref && builder->ids[side])
        return hw_plan_region_gone(builder->xfer->session, side, builder->ids[side][entry]);
    else if (!ref)
        problem = side ? "is outside every region loaded for the peer"
                       : "is outside every registered region";
    else if (!hw_within(address, length, ref->extent.address, ref->extent.length))
        problem = "is outside the region that its id names";
    if (ref && ref->extent.flags & HAUL_REGION_READ_ONLY && is_written) {
        problem = "would write to a read-only region";
        status = HAUL_EDENIED;
    }
    *extent = ref ? &ref->extent : NULL;
    if (problem)
        return hw_fail(status, "%s %" PRIu64 ": the %s range %#" PRIx64 "+%" PRIu64 " %s",
                       builder->unit, entry, side ? "remote" : "local", address, length, problem);
    return HAUL_OK;
}

int hw_plan_select_regions(struct builder *builder, uint64_t entry, const uint64_t addresses[2],
                           const uint64_t lengths[2])
{
    const struct hw_extent *found[2] = {NULL, NULL};
    int status = HAUL_OK;

    if (fits_last(builder, LOCAL, entry, addresses[LOCAL], lengths[LOCAL]) &&
        fits_last(builder, REMOTE, entry, addresses[REMOTE], lengths[REMOTE]))
        return HAUL_OK;
    for (int side = LOCAL; side <= REMOTE && !status; side++)
        status = find_region(builder, side, entry, addresses[side], lengths[side], &found[side]);
    if (!status)
        status = choose_part(builder, found, entry);
    for (int side = LOCAL; side <= REMOTE; side++) {
        if (!status)
            status = place(builder, &builder->part_builder->sides[side], &found[side],
                           &builder->positions[side]);
        if (!status)
            builder->extents[side] =
                extent_at(&builder->part_builder->sides[side], builder->positions[side]);
        if (found[side])
            hw_region_ref_put(hw_region_ref_of(found[side]));
    }
    return status;
}
