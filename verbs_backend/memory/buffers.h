/*
 * The engine's pool of registered buffers, for the rings and the GPU staging of all its
 * connections. Registration is slow, so the port monitor's thread makes the buffers. It also frees
 * those that have been unused for a while.
 */
#ifndef HV_BUFFERS_H
#define HV_BUFFERS_H

#include "verbs_backend/memory/mem.h"

struct hv_buffer {
    uint64_t address;
    uint64_t size;
    struct hv_mem *mem;
    atomic_int status; /* HAUL_PENDING while it is being made */
    char reason[HV_REASON_SIZE];

    /* The remaining fields are private to buffers.c. */
    int device; /* its GPU, or -1 */
    int node;
    struct hw_gpu_buffer *on_gpu;
    uint64_t asked;
    struct hw_conn *conn; /* NULL while it is free */
    bool initiator;       /* the role of that connection */
    int64_t freed_at;
    TAILQ_ENTRY(hv_buffer) entry;
};

/*
 * Takes a buffer on GPU `device`, or in host memory if that is -1. A new one has the status
 * HAUL_PENDING, and `conn` is woken once it is made. A host buffer may be smaller than `size`.
 * Takes the engine's lock. Returns a status, which is HAUL_ELIMIT if all of the GPU's buffers are
 * in use.
 */
int hv_buffer_get(struct hw_conn *conn, int device, uint64_t size, struct hv_buffer **buffer);

/*
 * Returns `*buffer` to the pool, unless it is NULL, and stores NULL there. No NIC may touch the
 * buffer any more. Takes the engine's lock.
 */
void hv_buffer_put(struct hv_engine *engine, struct hv_buffer **buffer);

/*
 * Makes the buffers that are pending, and frees those that have expired. Only the port monitor
 * calls it. Takes the engine's lock. Returns the time of the next expiry, or INT64_MAX.
 */
int64_t hv_buffers_progress(struct hv_engine *engine);

/*
 * Frees all buffers. The port monitor has stopped, and no connection holds one. Takes the engine's
 * lock.
 */
void hv_buffers_free(struct hv_engine *engine);

#endif
