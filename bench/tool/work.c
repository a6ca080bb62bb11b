/* Describes the initiator's transfer, and runs and times its rounds. */
#include "bench/tool/work.h"

#include <stdlib.h>
#include <unistd.h>

#include "bench/tool/swap.h"

/* With --wait sleep, the pause before a round that lets every thread of the target fall asleep. */
#define DOZE_US 300

void job_open(struct end *end, struct shape shape)
{
    struct job job = {flags.mode, flags.op, shape, 1, flags.peer_memory, flags.peer_gpu};

    if (flags.paged)
        for (job.layers = PAGED_LAYERS; shape.blocks % job.layers;)
            job.layers /= 2;
    give_order(end, ORDER_OPEN, 0);
    put_job(end->control, &job);
    job.memory = flags.memory;
    job.gpu = flags.gpu;
    end_open(end, &job);
}

/* The initiator goes first, so that the target frees nothing that is still mapped here. */
void job_close(struct end *end)
{
    end_close(end);
    give_order(end, ORDER_CLOSE, 0);
}

static void describe_list(struct work *work)
{
    const struct end *end = work->end;
    const struct layout *local = &end->layout;

    work->blocks = allocate(local->pages, sizeof(*work->blocks));
    for (uint64_t i = 0; i < local->pages; i++)
        work->blocks[i] =
            (struct haul_block){(uintptr_t)end->pool.base + block_offset(local, 0, i),
                                end->peer_base + block_offset(&work->remote, 0, i), local->bytes};
    work->params.blocks = work->blocks;
    work->params.block_count = local->pages;
}

static struct haul_pages describe_pages(const struct layout *layout, uint64_t base, uint64_t *bases)
{
    for (uint64_t layer = 0; layer < layout->layers; layer++)
        bases[layer] = base + layer_offset(layout, layer);
    return (struct haul_pages){bases, layout->slot_of_page, layout->pages, layout->bytes};
}

static void describe(struct work *work)
{
    const struct end *end = work->end;
    struct haul_xfer_params *params = &work->params;

    *params = (struct haul_xfer_params){.size = sizeof(*params),
                                        .flags = flags.xfer_flags,
                                        .op = flags.op,
                                        .sm_budget = flags.sm_budget};
    if (!flags.paged) {
        describe_list(work);
        return;
    }
    params->layer_count = end->layout.layers;
    params->block_length = end->layout.bytes;
    params->local = describe_pages(&end->layout, (uintptr_t)end->pool.base, work->local_bases);
    params->remote = describe_pages(&work->remote, end->peer_base, work->remote_bases);
    if (flags.swap)
        swap_describe(params, &work->group);
}

void work_open(struct work *work, struct end *end, struct shape shape)
{
    const struct haul_post_params notify = {.size = sizeof(notify),
                                            .flags = HAUL_POST_NOTIFY,
                                            .message = "a round",
                                            .message_length = 8};

    report_progress("filling");
    job_open(end, shape);
    *work = (struct work){.end = end, .remote = job_layout(&end->job, true)};
    work->post = flags.mode == MODE_SIGNAL ? signal_params(end) : notify;
    describe(work);
    report_progress("warming up");
    work->xfer = work_prepare(work);
    give_order(end, ORDER_ANSWER, 1);
    work_round(work, work->xfer);
    work->info.size = sizeof(work->info);
    must(haul->xfer_info(work->xfer, &work->info), "ask for the path");
}

void work_close(struct work *work)
{
    must(haul->xfer_release(work->xfer), "release the transfer");
    free(work->blocks);
    layout_close(&work->remote);
    job_close(work->end);
}

haul_xfer_t work_prepare(const struct work *work)
{
    haul_xfer_t xfer;

    must(haul->xfer_prepare(work->end->peer, &work->params, &xfer), "prepare the transfer");
    return xfer;
}

double work_round(const struct work *work, haul_xfer_t xfer)
{
    int status = must(haul->xfer_post(xfer, &work->post), "post the transfer");
    double posted = now();

    if (status == HAUL_PENDING)
        await_xfer(work->end, xfer);
    if (flags.mode == MODE_SIGNAL)
        await_signal(work->end);
    else
        haul->event_free(await_notification(work->end));
    return posted;
}

static void timed_round(const struct work *work, bool oneshot, struct timings *timings)
{
    if (flags.wait == WAIT_SLEEP)
        usleep(DOZE_US);

    double start = now();
    haul_xfer_t xfer = oneshot ? work_prepare(work) : work->xfer;
    double prepared = oneshot ? now() : start;
    double posted = work_round(work, xfer);

    samples_add(&timings->round, now() - start);
    samples_add(&timings->post, posted - prepared);
    if (oneshot) {
        samples_add(&timings->prepare, prepared - start);
        must(haul->xfer_release(xfer), "release the transfer");
    }
}

static void lap(const struct work *work, double share, bool oneshot, struct timings *timings)
{
    struct pace pace = {.share = share};

    for (uint64_t count; (count = pace_next(&pace));) {
        give_order(work->end, ORDER_ANSWER, count);
        while (count--)
            timed_round(work, oneshot, timings);
    }
}

void work_repost_lap(const struct work *work, double share, struct timings *timings)
{
    lap(work, share, false, timings);
}

void work_oneshot_lap(const struct work *work, double share, struct timings *timings)
{
    lap(work, share, true, timings);
}

void work_refill(const struct work *work)
{
    end_refill(work->end);
    give_order(work->end, ORDER_REFILL, 0);
}

uint64_t work_checked_round(const struct work *work)
{
    report_progress("checking");
    work_refill(work);
    if (flags.swap && end_is_source(work->end))
        swap_in_place(work->end);
    give_order(work->end, ORDER_CHECK, 0);
    work_round(work, work->xfer);
    if (flags.swap && !end_is_source(work->end))
        swap_in_place(work->end);

    uint64_t bad = end_check(work->end);

    return bad + control_get(work->end->control);
}

uint64_t work_end_echo(const struct work *work, bool check)
{
    const struct end *end = work->end;
    uint64_t bad = check ? end_check(end) : 0;

    send_notification(end, end->peer, "", 0);
    haul->event_free(await_notification(end));
    return bad + control_get(end->control);
}

void work_report(const struct work *work, const char *baseline, uint64_t bad_bytes,
                 const struct figure *figures, size_t count)
{
    report(&(struct result){work->info.path, work->info.why, baseline, bad_bytes, figures, count});
}
