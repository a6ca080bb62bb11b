/* Runs the batches of "map" and "process_vm" one at a time, alone or with the copy threads. */
#include "local_backend/direct.h"

#include "local_backend/costs.h"
#include "local_backend/state.h"
#include "plugin/base/util.h"

/*
 * A batch's size for each thread: a millisecond or two, which is how long a small transfer may
 * queue behind it.
 */
#define BATCH_BYTES (8 * HW_MIB)
#define BATCH_SEGMENTS 16384

static struct local_direct *direct_of(struct hw_lane *lane)
{
    return HW_CONTAINER(lane, struct local_direct, lane);
}

static struct local_threads *threads_of(struct local_direct *direct)
{
    return &local_engine_of(direct->lane.conn)->threads;
}

void local_direct_init(struct local_direct *direct, double gain)
{
    struct hw_lane *lane = &direct->lane;
    uint64_t helpers = threads_of(direct)->queue.max_threads;
    double speedup = 1 + gain * (double)helpers;

    direct->job.conn = lane->conn;
    direct->segment_ns = lane->segment_ns;
    direct->byte_ns = lane->byte_ns;
    lane->pairs = HW_PAIR(HAUL_MEMORY_HOST, HAUL_MEMORY_HOST);
    lane->depth = 1; /* the next waits in core, where an urgent one can pass it */
    lane->max_batch_bytes = BATCH_BYTES * (1 + helpers);
    lane->max_batch_segments = BATCH_SEGMENTS * (1 + helpers);
    lane->segment_ns /= speedup;
    lane->byte_ns /= speedup;
}

void local_direct_post(struct hw_lane *lane, struct hw_batch *batch)
{
    direct_of(lane)->head = batch;
}

/* As many threads as get more work than it takes to wake them. */
static unsigned helpers_for(struct local_direct *direct, const struct hw_batch *batch)
{
    double work_ns =
        (double)batch->cursor.left * direct->byte_ns + (double)batch->segments * direct->segment_ns;
    uint64_t shares = (uint64_t)(work_ns / THREAD_WAKE_NS);

    return shares ? (unsigned)hw_min(shares - 1, threads_of(direct)->queue.max_threads) : 0;
}

static int start(struct local_direct *direct)
{
    unsigned helpers = helpers_for(direct, direct->head);
    int status = direct->begin ? direct->begin(direct) : HAUL_OK;

    if (status)
        return status;
    direct->job.rest = direct->head->cursor;
    direct->started = true;
    direct->threaded = helpers && direct->job.rest.left;
    if (direct->threaded)
        local_threads_submit(threads_of(direct), &direct->job, helpers);
    return HAUL_OK;
}

static int step_alone(struct local_direct *direct)
{
    struct local_job *job = &direct->job;
    int status;

    if (job->rest.left <= job->slice_bytes && direct->head->segments <= job->slice_segments)
        return job->run(job, job->rest);
    status = job->run(job, local_job_cut(job));
    return !status && job->rest.left ? HAUL_PENDING : status;
}

/* Copies a slice of the batch, and clears `*worked` if it can only wait for the threads. */
static int step(struct local_direct *direct, bool *worked)
{
    bool aborted = direct->head->aborted;

    if (aborted && !direct->threaded)
        return hw_fail(HAUL_ECANCELED, "the copy was stopped");

    int status = direct->started ? HAUL_OK : start(direct);

    if (status)
        return status;
    if (!direct->threaded)
        return step_alone(direct);
    if (aborted)
        local_threads_cancel(threads_of(direct), &direct->job);
    *worked = local_threads_help(threads_of(direct), &direct->job);
    return local_threads_status(threads_of(direct), &direct->job);
}

bool local_direct_progress(struct hw_lane *lane)
{
    struct local_direct *direct = direct_of(lane);
    struct hw_batch *batch = direct->head;
    bool worked = true;

    if (!batch)
        return false;

    int status = step(direct, &worked);

    if (status == HAUL_PENDING) {
        if (worked)
            hw_conn_moved(lane->conn);
        return worked;
    }
    if (status && direct->failed)
        status = direct->failed(direct, status);
    direct->head = NULL;
    direct->started = direct->threaded = false;
    hw_batch_done(batch, status);
    return true;
}

int64_t local_direct_arm(struct hw_lane *lane)
{
    struct local_direct *direct = direct_of(lane);

    if (!direct->head ||
        (direct->threaded && local_threads_waiting(threads_of(direct), &direct->job)))
        return HW_SLEEP_FOREVER;
    return 0;
}

int local_direct_close(struct hw_lane *lane)
{
    struct local_direct *direct = direct_of(lane);

    if (direct->threaded) {
        local_threads_cancel(threads_of(direct), &direct->job);
        if (local_threads_status(threads_of(direct), &direct->job) == HAUL_PENDING)
            return HAUL_PENDING;
    }
    direct->head = NULL;
    direct->started = direct->threaded = false;
    return HAUL_OK;
}
