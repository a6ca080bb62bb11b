/* Describes blocks whose rows change places, and reorders them for the check of every byte. */
#include "bench/tool/swap.h"

#include <stdlib.h>
#include <string.h>

void swap_describe(struct haul_xfer_params *params, struct haul_group *group)
{
    const uint64_t row = flags.swap, tokens = params->block_length / SWAP_HEADS / row;

    *group =
        (struct haul_group){params->layer_count,
                            row,
                            params->local,
                            params->remote,
                            2,
                            {{tokens, SWAP_HEADS * row, row}, {SWAP_HEADS, row, tokens * row}}};
    *params = (struct haul_xfer_params){sizeof(*params),   params->flags,   params->op,
                                        params->sm_budget, .groups = group, .group_count = 1};
}

void swap_in_place(const struct end *end)
{
    const struct layout *layout = &end->layout;
    const uint64_t row = flags.swap, tokens = layout->bytes / SWAP_HEADS / row;
    char *before = allocate(layout->bytes, 1);

    for (uint64_t i = 0; i < layout->layers * layout->pages; i++) {
        char *block = end->pool.base + block_offset(layout, i / layout->pages, i % layout->pages);

        memcpy(before, block, layout->bytes);
        for (uint64_t theirs = 0; theirs < SWAP_HEADS * tokens; theirs++) {
            uint64_t ours = theirs % tokens * SWAP_HEADS + theirs / tokens;

            if (end_is_source(end))
                memcpy(block + ours * row, before + theirs * row, row);
            else
                memcpy(block + theirs * row, before + ours * row, row);
        }
    }
    free(before);
}
