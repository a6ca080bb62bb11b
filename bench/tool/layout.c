/* Shuffles a pool's slots from a seed. */
#include "bench/tool/layout.h"

#include <stdlib.h>
#include <string.h>

#include "tools/common/tool.h"

/* A number below `bound`, from the high bits of a linear congruential generator. */
static uint32_t draw(uint64_t *state, uint64_t bound)
{
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (*state >> 32) * bound >> 32;
}

struct layout layout_open(uint64_t blocks, uint64_t bytes, uint64_t layers, uint64_t seed)
{
    uint64_t pages = blocks / layers, slots = 2 * pages;
    uint32_t *deck = allocate(slots, sizeof(*deck));
    struct layout layout = {layers, pages, bytes, allocate(pages, sizeof(*deck)), deck};

    for (uint64_t slot = 0; slot < slots; slot++)
        deck[slot] = slot;
    for (uint64_t page = 0; page < pages; page++) {
        uint64_t pick = page + draw(&seed, slots - page);

        layout.slot_of_page[page] = deck[pick];
        deck[pick] = deck[page];
    }
    memset(layout.page_of_slot, 0, slots * sizeof(*deck));
    for (uint64_t page = 0; page < pages; page++)
        layout.page_of_slot[layout.slot_of_page[page]] = page + 1;
    return layout;
}

void layout_close(struct layout *layout)
{
    free(layout->slot_of_page);
    free(layout->page_of_slot);
    *layout = (struct layout){0};
}
