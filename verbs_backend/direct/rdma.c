/* The direct lane's table of operations, and its keys. jobs.c does the posting. */
#include <stdlib.h>

#include "plugin/gpu/gpu.h"
#include "verbs_backend/conn/conn.h"

static int key_export(struct hw_lane *lane, const struct hw_extent *region, void *registered,
                      struct hw_msg *msg)
{
    struct hv_conn *conn = hv_conn_of(lane);
    const struct hv_mem *mem = registered;
    struct hw_writer out = hw_writer_on(NULL, SIZE_MAX);

    if (mem->fault)
        return hw_fail(HAUL_ENOPATH, "%s", mem->fault);
    if (mem->keys.flags & HV_KEY_NEEDS_FLUSH) {
        if (mem->extent.device >= 64)
            return hw_fail(HAUL_ELIMIT, "cannot flush writes to GPU %d", mem->extent.device);
        conn->gpus_to_flush |= UINT64_C(1) << mem->extent.device;
    }
    hv_keys_put(&out, mem, conn->local_rails);
    free(conn->msg);
    conn->msg = malloc(out.used);
    if (!conn->msg)
        return hw_no_memory("a region's keys");
    out = hw_writer_on(conn->msg, out.used);
    hv_keys_put(&out, mem, conn->local_rails);
    *msg = (struct hw_msg){out.data, out.used};
    return HAUL_OK;
}

static int key_import(struct hw_key *key, const struct hw_msg *msg)
{
    struct hv_conn *conn = hv_conn_of(key->lane);
    struct hw_reader in = hw_reader_on(msg->data, msg->length);
    struct hv_keys *keys;
    int status =
        hv_keys_get(&in, key->region->address, key->region->length, conn->remote_count, &keys);

    if (status)
        return status;
    if (!hv_pair_possible(conn, UINT32_MAX, keys->rails)) {
        hv_keys_free(keys);
        return hw_fail(HAUL_ENOPATH, HV_NO_REMOTE_RAIL);
    }
    conn->has_partial |= (conn->remote_rails & ~keys->rails) != 0;
    key->priv = keys;
    key->needs_flush = keys->flags & HV_KEY_NEEDS_FLUSH;
    return HAUL_OK;
}

static void key_close(struct hw_key *key)
{
    hv_keys_free(key->priv);
}

static int check_local(struct hw_lane *lane, const struct hw_extent *local, void *registered)
{
    const struct hv_mem *mem = registered;

    if (mem->fault)
        return hw_fail(HAUL_ENOPATH, "%s", mem->fault);
    if (hv_pair_possible(hv_conn_of(lane), mem->keys.rails, UINT32_MAX))
        return HAUL_OK;
    return hw_fail(HAUL_ENOPATH, HV_NO_LOCAL_RAIL);
}

static void post(struct hw_lane *lane, struct hw_batch *batch)
{
    hv_job_start(hv_conn_of(lane), batch, hw_batch_done);
}

static int flush_writes(struct hw_lane *lane)
{
    int status = HAUL_OK;

    for (uint64_t gpus = hv_conn_of(lane)->gpus_to_flush; gpus && !status; gpus &= gpus - 1)
        status = hw_gpu_rdma_flush(__builtin_ctzll(gpus));
    return status;
}

const struct hw_direct_ops hv_rdma_ops = {
    .key_export = key_export,
    .key_import = key_import,
    .key_close = key_close,
    .check_local = check_local,
    .post = post,
    .flush_writes = flush_writes,
};
