/*
 * The state of the lane "cuda-ipc", and the calls of cuda_key.c, which maps the peer's memory.
 */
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

static inline struct cuda_ipc *cuda_ipc_of(struct hw_lane *lane)
{
    return HW_CONTAINER(lane, struct cuda_ipc, lane);
}

int cuda_key_export(struct hw_lane *lane, const struct hw_extent *region, void *mem,
                    struct hw_msg *out);
int cuda_key_import(struct hw_key *key, const struct hw_msg *in);
void cuda_key_close(struct hw_key *key);
/*
 * cuda_memory_map() for a key. While it is pending, cuda_keys_progress() carries the mapping on.
 */
int cuda_key_map(struct hw_key *key, int device, uint64_t *shift, unsigned *traits);
/*
 * The target handles CUDA_IPC_ASK with the first, and the initiator the answer, CUDA_IPC_CHUNKS or
 * CUDA_IPC_FABRIC, with the second.
 */
int cuda_keys_answer(struct hw_lane *lane, struct hw_reader *in);
int cuda_keys_take(struct cuda_ipc *ipc, struct hw_reader *in, const struct hw_msg *message,
                   bool fabric);
bool cuda_keys_progress(struct cuda_ipc *ipc);

#endif
