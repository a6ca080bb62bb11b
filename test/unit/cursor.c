/* However a paged plan is cut, its cursor yields the same bytes as the expanded list. */
#include <stdlib.h>

#include "plugin/base/util.h"
#include "plugin/engine/plan.h"
#include "test/support/check.h"

#define LAYERS 3
#define PAGES 24

static unsigned short seed[3] = {1, 2, 3};

static uint64_t below(uint64_t limit)
{
    return (uint64_t)nrand48(seed) % limit;
}

static void check_bytes(const struct hw_plan *plan, const struct hw_seg *seg, uint64_t *position)
{
    uint64_t length = plan->segs[0].length;

    for (uint64_t i = 0; i < seg->length; i++, ++*position) {
        const struct hw_seg *layer = &plan->segs[*position / length / PAGES];
        uint64_t page = *position / length % PAGES;
        uint64_t offset = *position % length;

        CHECK_EQ(seg->local + i,
                 layer->local + plan->local_pages[page] * plan->local_stride + offset);
        CHECK_EQ(seg->remote + i,
                 layer->remote + plan->remote_pages[page] * plan->remote_stride + offset);
        CHECK_EQ(seg->local_index, layer->local_index);
    }
}

static void run_once(bool mergeable)
{
    uint64_t length = 1 + below(9);
    struct hw_seg layers[LAYERS];
    uint32_t local[PAGES] = {0};
    uint32_t remote[PAGES] = {0};
    uint64_t runs = 1;

    for (uint32_t i = 0; i < LAYERS; i++)
        layers[i] = (struct hw_seg){HW_MIB * i, HW_GIB + HW_MIB * i, length, i, i};
    for (int i = 1; i < PAGES; i++) {
        local[i] = below(4) ? local[i - 1] + 1 : (uint32_t)below(99);
        remote[i] = below(4) ? remote[i - 1] + 1 : (uint32_t)below(99);
        runs += !mergeable || local[i] != local[i - 1] + 1 || remote[i] != remote[i - 1] + 1;
    }

    struct hw_plan plan = {layers,
                           LAYERS,
                           local,
                           remote,
                           PAGES,
                           length,
                           length + !mergeable,
                           mergeable,
                           .bytes = length * LAYERS * PAGES};
    struct hw_cursor at = hw_cursor_start(&plan);
    struct hw_seg seg;
    uint64_t position = 0;
    uint64_t count = 0;

    for (; hw_cursor_next(&at, UINT64_MAX, &seg); count++)
        check_bytes(&plan, &seg, &position);
    CHECK_EQ(count, LAYERS * runs);

    at = hw_cursor_start(&plan);
    position = 0;
    for (uint64_t max = 1; hw_cursor_next(&at, max, &seg); max = 1 + below(4 * length)) {
        CHECK(seg.length && seg.length <= max);
        check_bytes(&plan, &seg, &position);
    }
    CHECK_EQ(position, plan.bytes);
}

int main(void)
{
    for (int i = 0; i < 500; i++)
        run_once(i % 2);
    return 0;
}
