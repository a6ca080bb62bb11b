/* Fetches page numbers, so that those in GPU memory are checked as any others are. */
#include "plugin/core/initiator/page_fetch.h"

#include <sched.h>
#include <string.h>

#include "plugin/base/error.h"
#include "plugin/gpu/gpu.h"

struct fetch {
    struct hw_gpu_pack_op op;
    uint64_t from; /* 0 once the one piece has been given */
};

static size_t next_piece(struct hw_gpu_pack_op *op, struct hw_piece *pieces, size_t most)
{
    struct fetch *fetch = HW_CONTAINER(op, struct fetch, op);

    if (!fetch->from || !most)
        return 0;
    pieces[0] = (struct hw_piece){op->buffer, fetch->from, op->bytes};
    fetch->from = 0;
    return 1;
}

static int fetch_from_gpu(int device, void *out, uint64_t from, uint64_t bytes)
{
    struct hw_gpu_packer *packer;
    void *pinned;
    int status = hw_gpu_packer_get(device, bytes, &packer, &pinned);

    if (status)
        return status;

    struct fetch fetch = {{.next = next_piece,
                           .count = 1,
                           .buffer = (uintptr_t)pinned,
                           .bytes = bytes,
                           .gather = true,
                           .sm_budget = 1},
                          from};

    status = hw_gpu_packer_start(packer, &fetch.op);
    if (!status)
        while ((status = hw_gpu_packer_poll(packer)) == HAUL_PENDING)
            sched_yield();
    if (!status)
        memcpy(out, pinned, bytes);
    hw_gpu_packer_put(packer);
    return status;
}

int hw_fetch_pages(uint32_t *out, const uint32_t *pages, uint64_t count)
{
    uint64_t bytes = count * sizeof(*out);
    struct hw_gpu_location location = {.device = -1};
    int status = pages ? hw_gpu_locate((uintptr_t)pages, bytes, &location) : HAUL_OK;

    if (!status && location.device >= 0)
        status = fetch_from_gpu(location.device, out, (uintptr_t)pages, bytes);
    else if (!status && pages)
        memcpy(out, pages, bytes);
    for (uint32_t i = 0; !pages && i < count; i++)
        out[i] = i;
    return status ? hw_fail(status, "its page numbers: %s", hw_error()) : HAUL_OK;
}
