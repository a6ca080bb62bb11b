/* What a transfer costs for each block before it moves: time and memory. */
#include <malloc.h>
#include <stdlib.h>

#include "bench/tool/work.h"

/*
 * The growth of the process from a second transfer, prepared and run. The first has already paid
 * for what transfers share, such as rings and the pages of a mapped peer.
 */
static double memory_of_transfer(const struct work *work)
{
#ifdef __GLIBC__
    /* Else the transfer could hide in freed memory that is still resident. */
    malloc_trim(0);
#endif
    double before = resident_bytes();
    haul_xfer_t xfer = work_prepare(work);

    give_order(work->end, ORDER_ANSWER, 1);
    work_round(work, xfer);

    double growth = resident_bytes() - before;

    must(haul->xfer_release(xfer), "release the transfer");
    return growth > 0 ? growth : 0;
}

uint64_t mode_prepare(struct end *ends, struct shape shape)
{
    struct timings timings = {0};
    struct work work;

    work_open(&work, ends, shape);

    double memory = memory_of_transfer(&work), blocks = (double)shape.blocks;

    for (int lap = 0; lap < lap_count(); lap++)
        work_oneshot_lap(&work, 1, &timings);

    double rounds = (double)timings.round.count;
    double prepare = take_median(&timings.prepare), post = take_median(&timings.post);
    const struct figure figures[] = {
        {"prepare_us", prepare * 1e6, 2},
        {"first_post_us", post * 1e6, 2},
        {"ns_per_block", (prepare + post) * 1e9 / blocks, 2},
        {"bytes_per_block", memory / blocks, 1},
        {"oneshot_gbps", blocks * (double)shape.bytes / 1e9 / take_median(&timings.round), 3},
        {"rounds", rounds, 0, JSON_ONLY}};
    uint64_t bad = work_checked_round(&work);

    work_report(&work, NULL, bad, figures, COUNT(figures));
    work_close(&work);
    return bad;
}
