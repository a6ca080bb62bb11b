/* Cuts the direct lane's batches into slices, and posts each on a rail pair. */
#include <stdlib.h>

#include "plugin/gpu/gpu.h"
#include "verbs_backend/conn/conn.h"

#define SMALL_READ (32 * HW_KIB)

struct hv_rdma *hv_rdma_new(void)
{
    struct hv_rdma *rdma = calloc(1, sizeof(*rdma));

    if (!rdma)
        return NULL;
    TAILQ_INIT(&rdma->jobs);
    TAILQ_INIT(&rdma->free_jobs);
    TAILQ_INIT(&rdma->free_slices);
    for (size_t i = 0; i < HW_COUNT(rdma->job_pool); i++)
        TAILQ_INSERT_TAIL(&rdma->free_jobs, &rdma->job_pool[i], entry);
    for (size_t i = 0; i < HW_COUNT(rdma->slice_pool); i++)
        TAILQ_INSERT_TAIL(&rdma->free_slices, &rdma->slice_pool[i], entry);
    rdma->free_slice_count = HW_COUNT(rdma->slice_pool);
    return rdma;
}

static bool has_data(const struct hv_job *job)
{
    return job->next.left || !TAILQ_EMPTY(&job->redo);
}

/* The GPU may not see what the NIC has written until it is told to. */
static int flush_read(const struct hw_batch *batch)
{
    const struct hv_mem *mem = batch->write || !batch->cursor.left ? NULL : batch->mems[0];

    return mem && mem->keys.flags & HV_KEY_NEEDS_FLUSH ? hw_gpu_rdma_flush(mem->extent.device)
                                                       : HAUL_OK;
}

static void job_finish(struct hv_rdma *rdma, struct hv_job *job)
{
    while (!TAILQ_EMPTY(&job->redo)) {
        struct hv_slice *slice = TAILQ_FIRST(&job->redo);

        TAILQ_REMOVE(&job->redo, slice, entry);
        hv_slice_free(rdma, slice);
    }
    TAILQ_REMOVE(&rdma->jobs, job, entry);
    TAILQ_INSERT_HEAD(&rdma->free_jobs, job, entry);
    job->batch->reroute = job->reroute && (!job->batch->signal || job->signal);
    job->done(job->batch,
              job->status ? hw_fail(job->status, "%s", job->reason) : flush_read(job->batch));
}

/* Whether the signal may follow the job's last writes on their rail pair, with no wait between. */
static bool signal_can_follow(const struct hv_job *job)
{
    const struct hw_batch *batch = job->batch;

    /* A NIC's writes to a GPU and to the host take different ways, and may pass each other. */
    return batch->write && batch->cursor.plan->remote[0]->memory == HAUL_MEMORY_HOST &&
           (job->signal == HV_TAIL_IMMEDIATE ||
            batch->signal->key->region->memory == HAUL_MEMORY_HOST);
}

/*
 * Ends a slice with the job's signal if this is its last; else ends a slice of writes with a flush.
 */
static void add_tail(struct hv_conn *conn, struct hv_slice *slice, struct hv_chain *chain)
{
    struct hv_job *job = slice->job;
    bool signals =
        job->signal && !job->out && !has_data(job) && (!chain->count || signal_can_follow(job));
    int slot = signals && job->signal == HV_TAIL_IMMEDIATE
                   ? hv_signal_slot_find(&conn->signal_slots, job->batch->signal)
                   : 0;

    if (signals && slot >= 0) {
        slice->tail = job->signal;
        slice->slot = slot;
        job->signal = HV_TAIL_NONE;
        hv_chain_signal(chain, slice);
    } else if (job->batch->write) {
        slice->tail = HV_TAIL_FLUSH;
        hv_chain_flush(chain, slice->pair);
    }
}

static void send_slice(struct hv_pair *pair, struct hv_job *job)
{
    struct hv_rdma *rdma = pair->conn->rdma;
    struct hv_slice *slice = TAILQ_FIRST(&rdma->free_slices);
    struct hv_slice *redo = TAILQ_FIRST(&job->redo);
    struct hw_cursor *from = redo ? &redo->range : &job->next;
    struct hv_chain chain;

    TAILQ_REMOVE(&rdma->free_slices, slice, entry);
    rdma->free_slice_count--;
    *slice = (struct hv_slice){.job = job, .pair = pair, .range = *from};
    chain.count = chain.sge_count = 0;
    if (from->left)
        hv_chain_data(&chain, pair, job->batch, from,
                      hw_min(hv_pair_room(pair) - HV_TAIL_REQUESTS, HV_SLICE_REQUESTS));
    slice->range.left -= from->left;
    if (redo && !from->left) {
        TAILQ_REMOVE(&job->redo, redo, entry);
        hv_slice_free(rdma, redo);
    }
    add_tail(pair->conn, slice, &chain);
    job->out++;
    TAILQ_INSERT_TAIL(&pair->slices, slice, entry);
    hv_pair_post(pair, chain.requests, chain.count, slice, slice->range.left);
}

/* Prefers the rails that are near the two regions of the job's next segment. */
static void set_near_rails(struct hv_job *job, struct hw_cursor from)
{
    const struct hw_batch *batch = job->batch;
    struct hw_seg seg;

    if (!hw_cursor_next(&from, 1, &seg))
        return;
    job->sets.local_near = ((const struct hv_mem *)batch->mems[seg.local_index])->keys.near;
    job->sets.remote_near = ((const struct hv_keys *)batch->keys[seg.remote_index]->priv)->near;
}

/* Where the job's next slice can go now, or NULL. */
static struct hv_pair *next_pair(struct hv_conn *conn, struct hv_job *job)
{
    const struct hv_slice *redo = TAILQ_FIRST(&job->redo);
    const struct hw_cursor *from = redo ? &redo->range : &job->next;

    /* Keep one slice free for cutting up those that came back to be sent again. */
    if (conn->rdma->free_slice_count < (redo ? 1 : 2))
        return NULL;
    if (!from->left && (!job->signal || job->out))
        return NULL;
    if (!from->left && job->signal == HV_TAIL_IMMEDIATE &&
        hv_signal_slot_find(&conn->signal_slots, job->batch->signal) < 0)
        return NULL;
    set_near_rails(job, *from);
    return hv_pair_pick(conn, &job->sets, hw_min(from->left, job->slice_bytes),
                        job->slice_requests);
}

static bool job_advance(struct hv_conn *conn, struct hv_job *job)
{
    bool worked = false;
    struct hv_pair *pair;

    if (job->batch->aborted && (has_data(job) || job->signal))
        hv_job_fail(job, HAUL_ECANCELED, "the transfer was cancelled");
    for (; !job->status && (pair = next_pair(conn, job)); worked = true)
        send_slice(pair, job);
    if (job->out || (!job->status && (has_data(job) || job->signal)))
        return worked;
    job_finish(conn->rdma, job);
    return true;
}

bool hv_rdma_progress(struct hv_conn *conn)
{
    bool changed = conn->rdma->changed;
    bool worked = false;

    conn->rdma->changed = false;
    for (struct hv_job *job = TAILQ_FIRST(&conn->rdma->jobs), *next; job; job = next) {
        next = TAILQ_NEXT(job, entry);
        if (changed || job->batch->aborted)
            worked |= job_advance(conn, job);
    }
    return worked;
}

static void reroute(struct hv_job *job, const char *reason)
{
    job->reroute |= !job->status;
    hv_job_fail(job, HAUL_ENOPATH, reason);
}

/*
 * Narrows the job's rail sets to the rails that have all its regions registered. If no rail can
 * reach a region, the job fails so that core takes another lane.
 */
static void narrow_sets(const struct hv_conn *conn, struct hv_job *job)
{
    const struct hw_batch *batch = job->batch;
    const struct hw_plan *plan = batch->cursor.plan;

    for (uint32_t i = 0; i < plan->local_count; i++) {
        const struct hv_mem *mem = batch->mems[i];
        uint32_t rails = mem->keys.rails;

        if (mem->fault)
            reroute(job, mem->fault);
        else if (job->sets.local & ~rails && !hv_pair_possible(conn, rails, UINT32_MAX))
            reroute(job, HV_NO_LOCAL_RAIL);
        job->sets.local &= rails;
    }
    for (uint32_t i = 0; i < plan->remote_count; i++) {
        struct hw_key *key = batch->keys[i];
        uint32_t rails = ((const struct hv_keys *)key->priv)->rails;

        if (!key->refused && job->sets.remote & ~rails &&
            !hv_pair_possible(conn, UINT32_MAX, rails))
            key->refused = HV_NO_REMOTE_RAIL;
        if (key->refused)
            reroute(job, key->refused);
        job->sets.remote &= rails;
    }
}

static void find_rail_sets(const struct hv_conn *conn, struct hv_job *job)
{
    const struct hw_batch *batch = job->batch;
    const struct hw_plan *plan = batch->cursor.left ? batch->cursor.plan : NULL;
    bool on_gpu = plan && (plan->local[0]->device >= 0 || plan->remote[0]->device >= 0);
    struct hv_rail_sets *sets = &job->sets;
    /* Only reads of small blocks are held back by the number that a queue pair has in flight. */
    bool small_reads = !batch->write && batch->cursor.left < batch->segments * SMALL_READ;

    *sets = (struct hv_rail_sets){UINT32_MAX,
                                  UINT32_MAX,
                                  UINT32_MAX,
                                  UINT32_MAX,
                                  !plan         ? 0
                                  : small_reads ? conn->read_qps
                                                : conn->write_qps,
                                  on_gpu};
    /* As a rule, host memory is registered with every rail. */
    if (plan && (on_gpu || conn->has_partial || conn->engine->has_partial))
        narrow_sets(conn, job);
    if (job->signal == HV_TAIL_ATOMIC)
        sets->remote &= ((const struct hv_keys *)batch->signal->key->priv)->rails;
    if ((sets->local & sets->remote) != UINT32_MAX &&
        !hv_pair_possible(conn, sets->local, sets->remote))
        hv_job_fail(job, HAUL_ENOPATH, "no pair of rails has both ends' memory registered");
}

void hv_jobs_review(struct hv_conn *conn)
{
    struct hv_job *job;

    TAILQ_FOREACH(job, &conn->rdma->jobs, entry)
        if (has_data(job) || job->signal)
            find_rail_sets(conn, job);
    conn->rdma->changed = true;
}

static void size_slices(struct hv_job *job)
{
    uint64_t segments = hw_max(job->batch->segments, 1);
    uint64_t requests = hw_min(segments, HV_SLICE_REQUESTS);

    job->slice_bytes = hw_min(job->next.left * requests / segments, HV_SLICE_BYTES);
    job->slice_requests = requests + HV_TAIL_REQUESTS;
}

void hv_job_start(struct hv_conn *conn, struct hw_batch *batch,
                  void (*done)(struct hw_batch *batch, int status))
{
    struct hv_job *job = TAILQ_FIRST(&conn->rdma->free_jobs);

    TAILQ_REMOVE(&conn->rdma->free_jobs, job, entry);
    *job = (struct hv_job){.batch = batch, .done = done, .next = batch->cursor};
    size_slices(job);
    TAILQ_INIT(&job->redo);
    TAILQ_INSERT_TAIL(&conn->rdma->jobs, job, entry);
    if (batch->signal)
        job->signal = hv_signal_choose(conn->engine, batch->signal);
    if (conn->failed)
        return;
    find_rail_sets(conn, job);
    job_advance(conn, job);
}
