/* Gathers GPU memory, or any memory for a staging buffer, into one piece, and scatters it back. */
#include "plugin/base/error.h"
#include "plugin/core/channel/channel.h"
#include "plugin/core/channel/stage_io.h"
#include "plugin/gpu/gpu.h"

/* Rounds up to one of few sizes, so that the pool of pinned buffers has one that fits. */
static size_t pinned_size(uint64_t bytes)
{
    return bytes <= 256 * HW_KIB ? 256 * HW_KIB : bytes <= 2 * HW_MIB ? 2 * HW_MIB : bytes;
}

int hw_bounce_get(struct hw_stage *stage, struct hw_bounce *bounce, int device, uint64_t bytes,
                  unsigned slot)
{
    struct hw_lane *lane = stage->io.lane;
    void *pinned = NULL;
    int status = HAUL_OK;

    if (lane->staging) {
        bounce->carrier = lane->staging->carry && lane->conn->initiator ? lane : NULL;
        status = lane->staging->get(lane, slot, device, bounce->peer_device, &bounce->span.address);
    }
    bounce->host_staging = lane->flags & HW_LANE_HOST_STAGING;
    bounce->slot = slot;
    if (!status && device < 0)
        bounce->copier = lane;
    else if (!status)
        status = hw_gpu_packer_get(device, lane->slots ? 0 : pinned_size(bytes), &bounce->packer,
                                   &pinned);
    if (!lane->slots)
        bounce->span.address = (uintptr_t)pinned;
    bounce->span.length = bytes;
    return status;
}

struct pairing {
    struct hw_gpu_pack_op op;
    struct hw_iov_iter iter;
    struct hw_span buffer;
};

static size_t next_pieces(struct hw_gpu_pack_op *op, struct hw_piece *pieces, size_t most)
{
    struct pairing *pairing = HW_CONTAINER(op, struct pairing, op);

    return hw_iov_iter_pieces(&pairing->iter, &pairing->buffer, op->gather, pieces, most);
}

static int start_packer(struct hw_bounce *bounce)
{
    const struct hw_iov_iter *iter = &bounce->iter;
    struct pairing pairing = {.op = {.next = next_pieces,
                                     .count = iter->segments,
                                     .cursor = iter->spans ? NULL : &iter->cursor,
                                     .buffer = bounce->span.address,
                                     .bytes = bounce->span.length,
                                     .gather = bounce->gather,
                                     .host_buffer = bounce->host_staging,
                                     .host_scattered = bounce->pinned,
                                     .sm_budget = bounce->sm_budget},
                              .iter = *iter,
                              .buffer = bounce->span};
    int status = bounce->copier ? bounce->copier->staging->copy_start(bounce->copier, bounce->slot,
                                                                      &pairing.op)
                                : hw_gpu_packer_start(bounce->packer, &pairing.op);

    bounce->iter = pairing.iter;
    return status ? status : HAUL_PENDING;
}

static int poll_packer(const struct hw_bounce *bounce)
{
    struct hw_lane *lane = bounce->copier;

    return lane ? lane->staging->copy_poll(lane, bounce->slot) : hw_gpu_packer_poll(bounce->packer);
}

/* Takes the lane's part a step further, and after a read's starts the GPU's. */
static int carry(struct hw_bounce *bounce)
{
    struct hw_lane *lane = bounce->carrier;

    /* Closing stops the lane, which touches only its own memory. */
    int status =
        hw_channel_of(lane->conn)->state > HW_CHANNEL_READY
            ? hw_fail(HAUL_ECANCELED, "the connection is closing")
            : lane->staging->carry(lane, bounce->slot, bounce->span.length, bounce->gather);

    bounce->carrying = status == HAUL_PENDING;
    return status || bounce->gather ? status : start_packer(bounce);
}

int hw_bounce_start(struct hw_stage *stage, struct hw_bounce *bounce, struct hw_iov_iter iter,
                    bool gather, uint32_t sm_budget)
{
    bounce->iter = iter;
    bounce->gather = gather;
    bounce->sm_budget = sm_budget;

    int status = bounce->carrier && !gather ? carry(bounce) : start_packer(bounce);

    stage->launched_at = hw_now();
    bounce->running = status == HAUL_PENDING;
    stage->running += bounce->running;
    stage->worked = true;
    return bounce->running ? HAUL_OK : status;
}

int hw_bounce_poll(struct hw_stage *stage, struct hw_bounce *bounce)
{
    if (!bounce->running)
        return HAUL_OK;

    bool was_carrying = bounce->carrying;
    int status = was_carrying ? carry(bounce) : poll_packer(bounce);

    if (!status && !was_carrying && bounce->carrier && bounce->gather)
        status = carry(bounce);
    stage->worked |= bounce->copier != NULL; /* this thread has copied a slice */
    if (bounce->carrying != was_carrying) {
        stage->launched_at = hw_now();
        stage->worked = true;
    }
    if (status != HAUL_PENDING) {
        bounce->running = false;
        stage->running--;
        stage->worked = true;
    }
    return status;
}

void hw_bounce_put(struct hw_bounce *bounce)
{
    if (bounce->packer)
        hw_gpu_packer_put(bounce->packer);
    if (bounce->carrier)
        bounce->carrier->staging->put(bounce->carrier, bounce->slot);
    bounce->packer = NULL;
    bounce->carrier = bounce->copier = NULL;
}
