/*
 * Moves small blocks between a staging buffer on a GPU and the target's pinned host memory.
 *
 * A copy engine needs too long for each small block. A kernel would be fast, but it would take the
 * whole GPU from a model in another process for as long as PCIe needs. So a copy engine moves large
 * chunks of the payload to or from pinned buffers, and the lane's copy threads do the rest.
 */
#ifndef HW_TARGET_RELAY_H
#define HW_TARGET_RELAY_H

#include <sys/queue.h>

#include "plugin/core/channel/stage.h"
#include "plugin/core/channel/stage_io.h"

/* One request's payload. */
struct hw_relay_payload {
    struct hw_iov_iter host; /* what no copy thread has been given yet */
    struct hw_span slot;     /* the part of the staging buffer that is in no chunk yet */
    int device;              /* the GPU that addresses `slot` */
    bool write;
    bool running;
    unsigned chunks; /* how many are under way */
    int status;
    char reason[HW_REASON_SIZE];
    TAILQ_ENTRY(hw_relay_payload) entry;
};

/* A part of a payload, on its way through one pinned buffer. */
struct hw_relay_chunk {
    enum { HW_CHUNK_FILLING, HW_CHUNK_FULL, HW_CHUNK_EMPTYING, HW_CHUNK_DONE } state;
    struct hw_relay_payload *payload;
    struct hw_span slot;
    struct hw_bounce bounce;
};

/* It starts as zeros, and has its buffers only while some payload is running. */
struct hw_relay {
    TAILQ_HEAD(, hw_relay_payload) payloads;
    struct hw_relay_chunk chunks[HW_MAX_SLOTS];
    unsigned first; /* the oldest chunk */
    unsigned count;
};

/*
 * Starts on a payload whose first four members are set. The caller holds the session's lock.
 * Returns false if a copy engine alone is faster, or there are no buffers: the caller then copies.
 */
bool hw_relay_start(struct hw_relay *relay, struct hw_stage *stage,
                    struct hw_relay_payload *payload);

/*
 * Advances all payloads. With `stop`, no more copies begin for this one, which must be running. The
 * caller holds the session's lock. Returns HAUL_PENDING while it runs, and then its status.
 */
int hw_relay_poll(struct hw_relay *relay, struct hw_stage *stage, struct hw_relay_payload *payload,
                  bool stop);

#endif
