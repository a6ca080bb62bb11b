/* Takes the chunks of payloads through a ring of pinned buffers. */
#include "plugin/core/target/relay.h"

#include <stdio.h>

#include "plugin/base/error.h"
#include "plugin/core/state/deadline.h"
#include "plugin/gpu/gpu.h"

/* On an H200, chunks of a quarter of this size move a third less. */
#define CHUNK_BYTES (16 * HW_MIB)

static struct hw_relay_chunk *chunk_at(struct hw_relay *relay, unsigned position)
{
    return &relay->chunks[(relay->first + position) % HW_COUNT(relay->chunks)];
}

static void put_buffers(struct hw_relay *relay)
{
    for (size_t i = 0; i < HW_COUNT(relay->chunks); i++)
        hw_bounce_put(&relay->chunks[i].bounce);
}

static bool get_buffers(struct hw_relay *relay, int device)
{
    for (unsigned i = 0; i < HW_COUNT(relay->chunks); i++) {
        struct hw_bounce *bounce = &relay->chunks[i].bounce;
        void *pinned;

        if (hw_gpu_packer_get(device, CHUNK_BYTES, &bounce->packer, &pinned)) {
            put_buffers(relay);
            return false;
        }
        bounce->span.address = (uintptr_t)pinned;
        bounce->slot = i;
    }
    return true;
}

static void fail(struct hw_relay_payload *payload, int status)
{
    if (payload->status || status >= 0)
        return;
    payload->status = status;
    snprintf(payload->reason, sizeof(payload->reason), "%s", hw_error());
}

/* Fills the chunk's buffer, or empties it. The GPU fills for a write, and the CPU for a read. */
static void start_copy(struct hw_stage *stage, struct hw_relay_chunk *chunk, bool fill)
{
    struct hw_relay_payload *payload = chunk->payload;
    bool on_gpu = fill == payload->write;
    struct hw_iov_iter memory =
        on_gpu ? hw_iov_iter_spans(&chunk->slot, 1, chunk->slot.length) : payload->host;

    chunk->state = fill ? HW_CHUNK_FILLING : HW_CHUNK_EMPTYING;
    chunk->bounce.copier = on_gpu ? NULL : stage->io.lane;
    fail(payload, hw_bounce_start(stage, &chunk->bounce, memory, fill, HW_SM_AUTO));
    if (!on_gpu)
        payload->host = chunk->bounce.iter;
}

/* A buffer is emptied only `in_turn`, since host memory is walked in order. */
static void advance_chunk(struct hw_stage *stage, struct hw_relay_chunk *chunk, bool in_turn)
{
    struct hw_relay_payload *payload = chunk->payload;

    if (chunk->state == HW_CHUNK_DONE)
        return;

    int status = hw_bounce_poll(stage, &chunk->bounce);

    if (status == HAUL_PENDING)
        return;
    fail(payload, status);
    if (payload->status || chunk->state == HW_CHUNK_EMPTYING) {
        chunk->state = HW_CHUNK_DONE;
        payload->chunks--;
    } else if (in_turn && (!payload->write || hw_deadline_is_ahead(stage->session))) {
        start_copy(stage, chunk, false);
    } else {
        chunk->state = HW_CHUNK_FULL;
    }
}

static void start_chunk(struct hw_stage *stage, struct hw_relay_chunk *chunk,
                        struct hw_relay_payload *payload)
{
    uint64_t length = hw_min(payload->slot.length, CHUNK_BYTES);

    chunk->payload = payload;
    chunk->slot = (struct hw_span){payload->slot.address, length};
    chunk->bounce.span.length = length;
    payload->slot.address += length;
    payload->slot.length -= length;
    payload->chunks++;
    start_copy(stage, chunk, true);
}

static void advance(struct hw_relay *relay, struct hw_stage *stage)
{
    struct hw_relay_payload *payload;
    bool in_turn = true;

    for (unsigned i = 0; i < relay->count; i++) {
        advance_chunk(stage, chunk_at(relay, i), in_turn);
        in_turn &= chunk_at(relay, i)->state >= HW_CHUNK_EMPTYING;
    }
    for (; relay->count && chunk_at(relay, 0)->state == HW_CHUNK_DONE; relay->count--)
        relay->first++;
    TAILQ_FOREACH(payload, &relay->payloads, entry)
        while (payload->slot.length && !payload->status && relay->count < HW_COUNT(relay->chunks))
            start_chunk(stage, chunk_at(relay, relay->count++), payload);
}

bool hw_relay_start(struct hw_relay *relay, struct hw_stage *stage,
                    struct hw_relay_payload *payload)
{
    const struct hw_relay_payload *oldest = TAILQ_FIRST(&relay->payloads);
    uint64_t block_length = payload->slot.length / hw_max(payload->host.segments, 1);

    if (block_length >=
        hw_min(stage->io.lane->copiers * HW_GPU_MIN_ENGINE_BLOCK, HW_GPU_ENGINE_BLOCK))
        return false;
    if (oldest ? oldest->device != payload->device : !get_buffers(relay, payload->device))
        return false;
    if (!oldest)
        TAILQ_INIT(&relay->payloads);
    payload->running = true;
    payload->status = HAUL_OK;
    TAILQ_INSERT_TAIL(&relay->payloads, payload, entry);
    advance(relay, stage);
    return true;
}

int hw_relay_poll(struct hw_relay *relay, struct hw_stage *stage, struct hw_relay_payload *payload,
                  bool stop)
{
    if (stop && !payload->status)
        fail(payload, hw_fail(HAUL_ECANCELED, "the copy was stopped"));
    advance(relay, stage);
    if (payload->chunks || (payload->slot.length && !payload->status))
        return HAUL_PENDING;
    payload->running = false;
    TAILQ_REMOVE(&relay->payloads, payload, entry);
    if (TAILQ_EMPTY(&relay->payloads))
        put_buffers(relay);
    return payload->status ? hw_fail(payload->status, "%s", payload->reason) : HAUL_OK;
}
