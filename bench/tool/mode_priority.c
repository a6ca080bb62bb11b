/* The latency of a small urgent transfer behind background work, and what that work loses. */
#include <stdlib.h>

#include "bench/tool/work.h"

#define BACKLOG_BYTES (UINT64_C(4) << 30)
#define MAX_COPIES 4096
#define URGENT_BYTES 65536
#define PAUSE_US 1000

struct backlog {
    const struct work *work;
    haul_xfer_t copies[MAX_COPIES]; /* of the shape's transfer */
    size_t count;
    haul_xfer_t urgent;
};

/* The start of the first block. */
static haul_xfer_t prepare_urgent(const struct work *work)
{
    const struct end *end = work->end;
    const struct haul_block block = {(uintptr_t)end->pool.base + block_offset(&end->layout, 0, 0),
                                     end->peer_base + block_offset(&work->remote, 0, 0),
                                     end->layout.bytes < URGENT_BYTES ? end->layout.bytes
                                                                      : URGENT_BYTES};
    struct work small = {
        .end = work->end,
        .params = {sizeof(small.params), flags.xfer_flags, flags.op, flags.sm_budget, &block, 1}};

    return work_prepare(&small);
}

static double time_urgent(const struct backlog *backlog)
{
    const struct haul_post_params post = {sizeof(post), HAUL_POST_URGENT};
    double start = now();

    must(haul->xfer_post(backlog->urgent, &post), "post the urgent transfer");
    await_xfer(backlog->work->end, backlog->urgent);
    return now() - start;
}

/* With `latencies` the copies are background work, and each pause ends with an urgent transfer. */
static double drain(const struct backlog *backlog, struct samples *latencies)
{
    const struct haul_post_params post = {sizeof(post), latencies ? HAUL_POST_BACKGROUND : 0};
    double start = now(), due = start;

    for (size_t i = 0; i < backlog->count; i++)
        must(haul->xfer_post(backlog->copies[i], &post), "post the transfer");
    for (size_t ended = 0; ended < backlog->count;) {
        if (now() >= due) {
            if (latencies)
                samples_add(latencies, time_urgent(backlog));
            due = now() + PAUSE_US / 1e6;
        }

        int64_t left_us = (int64_t)((due - now()) * 1e6);

        ended += must(haul->xfer_wait(backlog->copies[ended], left_us > 0 ? left_us : 0),
                      "finish the transfer") == HAUL_OK;
    }
    return now() - start;
}

static double median_drain(const struct backlog *backlog, struct samples *latencies)
{
    struct samples seconds = {0};

    for (int lap = 0; lap < lap_count(); lap++) {
        struct pace pace = {.share = 0.5};

        for (uint64_t count; (count = pace_next(&pace));)
            while (count--)
                samples_add(&seconds, drain(backlog, latencies));
    }
    return take_median(&seconds);
}

uint64_t mode_priority(struct end *ends, struct shape shape)
{
    uint64_t bytes = shape.blocks * shape.bytes, wanted = (BACKLOG_BYTES + bytes - 1) / bytes;
    struct backlog *backlog = allocate(1, sizeof(*backlog));
    struct samples latencies = {0};
    struct work work;

    work_open(&work, ends, shape);
    backlog->work = &work;
    backlog->count = wanted < MAX_COPIES ? wanted : MAX_COPIES;
    backlog->urgent = prepare_urgent(&work);
    for (size_t i = 0; i < backlog->count; i++)
        backlog->copies[i] = work_prepare(&work);
    give_order(ends, ORDER_ECHO, false);

    /* The two cannot take turns, since urgent posts have normal work paced for a while. */
    double alone = median_drain(backlog, NULL);

    work_end_echo(&work, false);
    work_refill(&work);
    give_order(ends, ORDER_ECHO, true);

    double behind = median_drain(backlog, &latencies);
    uint64_t bad = work_end_echo(&work, true);
    double posts = (double)latencies.count, p99 = quantile(&latencies, 0.99);
    const struct figure figures[] = {{"gbps", (double)(bytes * backlog->count) / 1e9 / behind, 3},
                                     {"of_normal", alone / behind, 2},
                                     {"urgent_p50_us", take_median(&latencies) * 1e6, 1},
                                     {"urgent_p99_us", p99 * 1e6, 1},
                                     {"urgent_posts", posts, 0}};

    work_report(&work, NULL, bad, figures, COUNT(figures));
    must(haul->xfer_release(backlog->urgent), "release the transfer");
    for (size_t i = 0; i < backlog->count; i++)
        must(haul->xfer_release(backlog->copies[i]), "release the transfer");
    free(backlog);
    work_close(&work);
    return bad;
}
