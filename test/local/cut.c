/* hw_cursor_cut() against the cursor's own walk. */
#include "plugin/engine/cut.h"
#include "test/support/support.h"

#define SEGS 12
#define PAGES 9
#define BLOCK UINT64_C(10)

const bool t_loads_library_itself = true;

static void check_cuts(const struct hw_plan *plan)
{
    uint64_t state = t_config.seed;

    for (unsigned round = 0; round < 2000; round++) {
        struct hw_cursor at = hw_cursor_start(plan);

        at.left -= t_random(&state) % 30;
        while (at.left) {
            uint64_t max_bytes = round % 8 ? t_random(&state) % 400 + 1 : UINT64_MAX;
            uint64_t max_segments = round % 5 ? t_random(&state) % 30 + 1 : UINT64_MAX;
            struct hw_cursor want = at;
            uint64_t bytes = 0;
            uint64_t count = 0;
            uint64_t segments;
            struct hw_seg seg;

            for (; count < max_segments && bytes < max_bytes &&
                   hw_cursor_next(&want, max_bytes - bytes, &seg);
                 count++)
                bytes += seg.length;
            CHECK_EQ(hw_cursor_cut(&at, max_bytes, max_segments, &segments).left, bytes);
            CHECK_EQ(segments, count);
            CHECK(!memcmp(&at, &want, sizeof(at)));
        }
    }
}

T_CASE(list)
{
    struct hw_seg segs[SEGS];
    struct hw_plan plan = {.segs = segs, .seg_count = SEGS};

    for (uint64_t i = 0; i < SEGS; i++) {
        segs[i] = (struct hw_seg){.length = i * i * 7 % 150 + 1};
        plan.bytes += segs[i].length;
    }
    check_cuts(&plan);
}

T_CASE(paged)
{
    static const uint32_t pages[PAGES] = {4, 5, 6, 0, 9, 1, 2, 8, 7};
    struct hw_seg segs[SEGS];
    struct hw_plan plan = {segs, SEGS, pages, pages, PAGES, BLOCK, BLOCK};

    for (uint64_t i = 0; i < SEGS; i++)
        segs[i] = (struct hw_seg){.length = BLOCK};
    plan.bytes = BLOCK * SEGS * PAGES;
    check_cuts(&plan);
    plan.mergeable = true;
    check_cuts(&plan);
}
