/* How a slice ends: it completes, is refused, or goes back to its job to be sent again. */
#include <inttypes.h>
#include <stdio.h>

#include "verbs_backend/conn/conn.h"

void hv_slice_free(struct hv_rdma *rdma, struct hv_slice *slice)
{
    TAILQ_INSERT_HEAD(&rdma->free_slices, slice, entry);
    rdma->free_slice_count++;
}

void hv_job_fail(struct hv_job *job, int status, const char *reason)
{
    if (job->status)
        return;
    job->status = status;
    job->reason = reason;
}

static void slice_leave(struct hv_slice *slice)
{
    TAILQ_REMOVE(&slice->pair->slices, slice, entry);
    slice->job->out--;
    slice->pair->conn->rdma->changed = true;
}

static void slice_done(struct hv_slice *slice)
{
    struct hv_conn *conn = slice->pair->conn;

    slice_leave(slice);
    hv_slice_free(conn->rdma, slice);
    hw_conn_moved(conn->core);
}

void hv_slice_completed(struct hv_slice *slice)
{
    slice->completed = true;
    if (slice->tail != HV_TAIL_IMMEDIATE || slice->replied)
        slice_done(slice);
}

void hv_slice_replied(struct hv_slice *slice, int status)
{
    if (status)
        hv_job_fail(slice->job, status, "the peer could not apply the signal to its counter");
    slice->replied = true;
    if (slice->completed)
        slice_done(slice);
}

static void explain(char *out, const char *whose, const struct hw_extent *region)
{
    snprintf(out, HV_REASON_SIZE,
             "%s registered the memory at %#" PRIx64 " but cannot reach it: %.80s%s", whose,
             region->address, hw_error(),
             region->device >= 0 ? "; an IOMMU or ACS may block GPUDirect" : "");
}

static void disable_local(struct hv_slice *slice, uint32_t index)
{
    const struct hw_batch *batch = slice->job->batch;
    char reason[HV_REASON_SIZE];

    explain(reason, slice->pair->rail->name, batch->cursor.plan->local[index]);
    hv_mem_disable(batch->mems[index], reason);
}

static void disable_remote(struct hv_slice *slice, uint32_t index)
{
    struct hw_key *key = slice->job->batch->keys[index];
    struct hv_keys *keys = key->priv;
    char reason[HV_REASON_SIZE];

    if (keys->fault)
        return;
    explain(reason, "the peer's NIC", key->region);
    hw_log(HAUL_LOG_WARN, "verbs: %s", reason);
    key->refused = keys->fault = strdup(reason);
    slice->pair->conn->has_partial = true;
}

/*
 * A key that the peer's NIC refuses is tried once more: core is probably about to abort the batch,
 * with an error that names the region. After that, GPU memory may still be there and out of the
 * NIC's reach, which staging will show.
 */
bool hv_slice_failed(struct hv_slice *slice, const struct hv_completion *wc)
{
    struct hv_job *job = slice->job;
    uint32_t remote = wc->id.remote;

    if (wc->status == IBV_WC_LOC_PROT_ERR && wc->id.local) {
        disable_local(slice, wc->id.local - 1);
    } else if (wc->status == IBV_WC_REM_OP_ERR && remote) {
        disable_remote(slice, remote - 1);
    } else if (wc->status != IBV_WC_REM_ACCESS_ERR) {
        return false;
    } else if (++job->refusals > 1) {
        if (remote && job->batch->keys[remote - 1]->region->device >= 0)
            disable_remote(slice, remote - 1);
        else
            hv_job_fail(job, HAUL_EREVOKED, "the peer's NIC refused a key: its region is gone");
    }
    /*
     * Nothing behind a failed write has run, so an atomic there can be sent again. That does not
     * hold for a read, which the NIC may repeat, and refuse, after later requests have run.
     */
    for (; wc->id.kind == HV_ID_WRITE && slice; slice = TAILQ_NEXT(slice, entry))
        slice->not_executed = true;
    return true;
}

static void slice_retry(struct hv_slice *slice)
{
    struct hv_job *job = slice->job;

    if (slice->tail == HV_TAIL_ATOMIC && !slice->not_executed) {
        hv_job_fail(job, HAUL_EIO, "a rail broke under an atomic add, which may have been applied");
        job->reroute = false;
    }
    if (slice->tail == HV_TAIL_ATOMIC || slice->tail == HV_TAIL_IMMEDIATE)
        job->signal = slice->tail;
    if (!job->status)
        hv_count(slice->pair->rail, HV_RETRIES, 1);
    hv_conn_stalled(slice->pair->conn);
    slice_leave(slice);
    if (slice->range.left)
        TAILQ_INSERT_TAIL(&job->redo, slice, entry);
    else
        hv_slice_free(slice->pair->conn->rdma, slice);
}

void hv_rdma_recover(struct hv_pair *pair)
{
    /* Once the signal is applied the data is the target's, and must not be written again. */
    for (struct hv_slice *slice; (slice = TAILQ_FIRST(&pair->slices));) {
        if (slice->replied)
            slice_done(slice);
        else
            slice_retry(slice);
    }
}
