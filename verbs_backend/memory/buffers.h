/*
 * The engine's pool of registered buffers, for the rings and staging buffers of all its
 * connections. Making one is slow, so the port monitor's thread does it, and frees those that
 * nobody has taken for a while.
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

    /* The pool's. */
    int device; /* its GPU, or -1 */
    int node;
    struct hw_gpu_buffer *on_gpu;
    uint64_t asked;
    struct hw_conn *conn; /* NULL while it is free */
    bool initiator;       /* whether that connection is */
    int64_t freed_at;
    TAILQ_ENTRY(hv_buffer) entry;
};

/*
 * Takes a buffer, which wakes `conn` when its status is no longer pending. One in host memory may
 * be smaller than `size`. HAUL_ELIMIT says that the GPU's are all taken.
 */
int hv_buffer_get(struct hw_conn *conn, int device, uint64_t size, struct hv_buffer **buffer);
/* Gives it back, if there is one, and stores NULL. No NIC may touch it any more. */
void hv_buffer_put(struct hv_engine *engine, struct hv_buffer **buffer);
/* For the port monitor: makes and frees what is due. Returns when to call again, or INT64_MAX. */
int64_t hv_buffers_progress(struct hv_engine *engine);
/* The port monitor has stopped, and all are free. */
void hv_buffers_free(struct hv_engine *engine);

#endif
