/* Plans a list of blocks: checks each, and merges neighbours. */
#include <inttypes.h>

#include "plugin/base/error.h"
#include "plugin/core/plan_builder.h"

/* Takes blocks from `i` on while they stay in the current regions. Returns where it stopped. */
static uint64_t take_run(struct builder *builder, const struct haul_block *blocks, uint64_t i,
                         bool *overflow)
{
    const struct hw_extent local = *builder->extents[LOCAL];
    const struct hw_extent remote = *builder->extents[REMOTE];
    struct hw_plan *plan = &builder->draft->plan;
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

/* Tries one side's current region, the one that the list first named after it, and its first. */
static inline bool guess(const struct builder *builder, int which, uint64_t address,
                         uint64_t length, uint32_t *position)
{
    const struct side *side = &builder->draft->sides[which];
    const uint32_t guesses[] = {builder->positions[which], builder->positions[which] + 1, 0};

    for (size_t i = 0; i < HW_COUNT(guesses); i++) {
        if (guesses[i] == side->extents.count)
            continue;

        const struct hw_extent *extent = extent_at(side, guesses[i]);

        if (hw_within(address, length, extent->address, extent->length)) {
            *position = guesses[i];
            return true;
        }
    }
    return false;
}

/*
 * A list that goes page by page through all layers changes its regions with every block, but always
 * in the same order. That needs no search, and the draft's regions are checked and held already.
 */
static bool turn_nearby(struct builder *builder, const struct haul_block *block)
{
    uint32_t positions[2];

    if (!builder->draft || !guess(builder, LOCAL, block->local, block->length, &positions[LOCAL]) ||
        !guess(builder, REMOTE, block->remote, block->length, &positions[REMOTE]))
        return false;
    for (int side = LOCAL; side <= REMOTE; side++) {
        builder->positions[side] = positions[side];
        builder->extents[side] = extent_at(&builder->draft->sides[side], positions[side]);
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

        int status = turn_nearby(builder, block)
                         ? HAUL_OK
                         : hw_plan_turn_to(builder, i, (uint64_t[]){block->local, block->remote},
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
