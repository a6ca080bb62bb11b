/* Plans a list of blocks: checks each, and merges neighbours. */
#include <inttypes.h>

#include "plugin/base/error.h"
#include "plugin/core/initiator/plan_builder.h"

/* Takes blocks from `i` on while they stay in the current regions. Returns where it stopped. */
static uint64_t take_run(struct builder *builder, const struct haul_block *blocks, uint64_t i,
                         bool *overflow)
{
    const struct hw_extent local = *builder->extents[LOCAL];
    const struct hw_extent remote = *builder->extents[REMOTE];
    struct hw_plan *plan = &builder->part_builder->plan;
    struct hw_seg *next = plan->segs + plan->seg_count;
    struct hw_seg seg = {blocks[i].local, blocks[i].remote, 0, builder->positions[LOCAL],
                         builder->positions[REMOTE]};
    const uint64_t count = builder->count;
    uint64_t bytes = 0;
    bool wrapped = false;

    for (; i < count; i++) {
        const struct haul_block block = blocks[i];

        if (!block.length)
            continue;
        if (!hw_within(block.local, block.length, local.address, local.length) ||
            !hw_within(block.remote, block.length, remote.address, remote.length))
            break;
        wrapped |= __builtin_add_overflow(bytes, block.length, &bytes);
        if (block.local != seg.local + seg.length || block.remote != seg.remote + seg.length) {
            *next++ = seg;
            seg.local = block.local;
            seg.remote = block.remote;
            seg.length = 0;
        }
        seg.length += block.length;
    }
    *next++ = seg;
    plan->segments = plan->seg_count = (uint64_t)(next - plan->segs);
    plan->bytes += bytes;
    *overflow =
        wrapped || __builtin_add_overflow(builder->xfer->bytes, bytes, &builder->xfer->bytes);
    return i;
}

static inline bool holds(const struct hw_extent *extent, uint64_t address, uint64_t length)
{
    return hw_within(address, length, extent->address, extent->length);
}

/*
 * Finds a range's region among those that one side of the part has already. A list that goes page
 * by page through all layers names them in the same order again and again, so the current one and
 * the next are tried before a search.
 */
static inline bool guess(const struct builder *builder, int which, uint64_t address,
                         uint64_t length, uint32_t *position)
{
    const struct side *side = &builder->part_builder->sides[which];
    const struct index_entry *entries = side->index.items;

    *position = builder->positions[which];
    if (holds(extent_at(side, *position), address, length))
        return true;
    if (++*position < side->extents.count && holds(extent_at(side, *position), address, length))
        return true;

    size_t after = hw_array_search(&side->index, address + 1, sizeof(*entries));

    if (!after)
        return false;
    *position = entries[after - 1].position;
    return holds(entries[after - 1].extent, address, length);
}

/*
 * Points the builder at the block's regions if the current part has both. Those are checked and
 * held already, so this takes no lock.
 */
static bool select_known_regions(struct builder *builder, const struct haul_block *block)
{
    uint32_t positions[2];

    if (!builder->part_builder ||
        !guess(builder, LOCAL, block->local, block->length, &positions[LOCAL]) ||
        !guess(builder, REMOTE, block->remote, block->length, &positions[REMOTE]))
        return false;
    for (int side = LOCAL; side <= REMOTE; side++) {
        builder->positions[side] = positions[side];
        builder->extents[side] = extent_at(&builder->part_builder->sides[side], positions[side]);
    }
    return true;
}

static int build_list(struct builder *builder, const struct haul_block *blocks)
{
    for (uint64_t i = 0; i < builder->count;) {
        const struct haul_block *block = &blocks[i];
        bool overflow;

        if (!block->length) {
            i++;
            continue;
        }

        int status =
            select_known_regions(builder, block)
                ? HAUL_OK
                : hw_plan_select_regions(builder, i, (uint64_t[]){block->local, block->remote},
                                         (uint64_t[]){block->length, block->length});

        if (status)
            return status;
        i = take_run(builder, blocks, i, &overflow);
        if (overflow)
            return hw_fail(HAUL_ELIMIT, "the blocks add up to more than 2^64 bytes");
    }
    return HAUL_OK;
}

int hw_plan_add_list(struct builder *builder, const struct haul_xfer_params *params)
{
    if (params->block_count > HAUL_MAX_BLOCKS)
        return hw_fail(HAUL_ELIMIT, "%" PRIu64 " blocks are past the limit of %u",
                       params->block_count, HAUL_MAX_BLOCKS);
    if (params->block_count && !params->blocks)
        return hw_fail(HAUL_EINVAL, "blocks is NULL, but block_count is %" PRIu64,
                       params->block_count);
    builder->unit = "block";
    builder->count = params->block_count;
    return build_list(builder, params->blocks);
}
