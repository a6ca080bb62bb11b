/* The state of the lane "cuda-ipc", and its keys, which map the peer's memory for our GPUs. */
#ifndef LOCAL_CUDA_KEY_H
#define LOCAL_CUDA_KEY_H

#include "local_backend/cuda_lanes.h"

#define CUDA_IPC_DEPTH 8

enum {
    CUDA_IPC_ASK = 1,
    CUDA_IPC_CHUNKS,
    CUDA_IPC_COPYING,
    CUDA_IPC_COPIED,
    CUDA_IPC_FABRIC = CUDA_P2P_PROBE + 1
};

struct cuda_key;
struct cuda_run;

struct cuda_ipc {
    struct hw_lane lane;
    int device; /* the GPU of the latest local region, or -1: new keys are mapped for it */
    uint8_t msg[HW_GPU_SHARE_WIRE_SIZE];

    TAILQ_HEAD(, cuda_key) mapping; /* keys with a view that is not ready */
    bool asked;                     /* the target owes us chunks */
    struct cuda_key *asked_key;     /* the key that they are for; NULL if it was closed since */
    struct hw_gpu_view *asked_view;
    unsigned worker_steps; /* as last seen while keys were being mapped */
    struct cuda_probes probes;

    struct cuda_run *runs[CUDA_IPC_DEPTH]; /* the first `run_count` have a batch, oldest first */
    unsigned run_count;
    int64_t moved_at;
    bool announced;                  /* the target has heard that a copy runs */
    struct cuda_busy_poll busy_poll; /* at the target: keeps it awake during that copy */
    uint64_t unmappable_devices; /* bits: GPUs that failed to map a key that another had mapped */
    char unmappable_why[LOCAL_WHY_SIZE];
};

/* Returns the state that embeds the lane. */
static inline struct cuda_ipc *cuda_ipc_of(struct hw_lane *lane)
{
    return HW_CONTAINER(lane, struct cuda_ipc, lane);
}

/*
 * Implements key_export(): describes the allocations behind a region. The caller holds the
 * connection's lock. Returns a status, with the reason if the memory cannot be shared.
 */
int cuda_key_export(struct hw_lane *lane, const struct hw_extent *region, void *mem,
                    struct hw_msg *out);

/*
 * Implements key_import(): decodes the description, and starts mapping it for the GPU of the latest
 * local region, if there is one. The caller holds the connection's lock. Returns HAUL_PENDING while
 * it maps, else a status.
 */
int cuda_key_import(struct hw_key *key, const struct hw_msg *in);

/*
 * Implements key_close(): has the key's memory unmapped, and frees its state. The caller holds the
 * connection's lock.
 */
void cuda_key_close(struct hw_key *key);

/*
 * Maps a key's memory for GPU `device`, with the results of cuda_memory_map(). The caller holds the
 * connection's lock. Returns HAUL_PENDING until it is mapped; cuda_keys_progress() continues the
 * work.
 */
int cuda_key_map(struct hw_key *key, int device, uint64_t *shift, unsigned *traits);

/*
 * Target: handles CUDA_IPC_ASK. It exports the next chunks of a region and sends them, or the
 * reason why it cannot. The caller holds the connection's lock. Returns the status of the send.
 */
int cuda_keys_answer(struct hw_lane *lane, struct hw_reader *in);

/*
 * Initiator: handles CUDA_IPC_CHUNKS, or with `fabric` CUDA_IPC_FABRIC, and passes the chunks to
 * the view that needs them. The caller holds the connection's lock. Returns a status, which is
 * HAUL_EIO if none were asked for.
 */
int cuda_keys_take(struct cuda_ipc *ipc, struct hw_reader *in, const struct hw_msg *message,
                   bool fabric);

/*
 * Asks for the chunks that pending keys need, and tells core of keys that have been mapped or have
 * failed. The caller holds the connection's lock. Returns true if a key has finished.
 */
bool cuda_keys_progress(struct cuda_ipc *ipc);

#endif
