/* What the CUDA lanes share. cuda_memory.c defines all but cuda_ring_refuse(). */
#ifndef LOCAL_CUDA_LANES_H
#define LOCAL_CUDA_LANES_H

#include <sys/queue.h>

#include "local_backend/local.h"
#include "plugin/base/util.h"
#include "plugin/gpu/device/device.h"
#include "plugin/gpu/memory/share.h"

#define CUDA_TO_CUDA HW_PAIR(HAUL_MEMORY_CUDA, HAUL_MEMORY_CUDA)
#define CUDA_TO_HOST HW_PAIR(HAUL_MEMORY_CUDA, HAUL_MEMORY_HOST)
#define HOST_TO_CUDA HW_PAIR(HAUL_MEMORY_HOST, HAUL_MEMORY_CUDA)
/* How long core may sleep while the GPU layer's thread maps memory. */
#define CUDA_MAPPING_POLL_NS 100000

/*
 * A period of busy-polling. A sleeping CPU can take 200 us to wake, which is a fifth of a 1 GiB
 * copy. So an end that expects a message after the peer's GPU has finished polls for a moment,
 * unless the option spin forbids all polling.
 */
struct cuda_busy_poll {
    int64_t length_ns;
    int64_t until;
};

/* Sets the length of the period from the option spin. Polling starts inactive. */
void cuda_busy_poll_init(struct cuda_busy_poll *busy_poll, const struct hw_conn *conn);

/* Starts a new period now. The caller holds the connection's lock. */
static inline void cuda_busy_poll_extend(struct cuda_busy_poll *busy_poll)
{
    busy_poll->until = hw_now() + busy_poll->length_ns;
}

/* Returns true until the current period has ended. The caller holds the connection's lock. */
static inline bool cuda_busy_poll_is_active(const struct cuda_busy_poll *busy_poll)
{
    return busy_poll->until && hw_now() < busy_poll->until;
}

/*
 * The P2P probes (see plugin/gpu/memory/p2p_probe.h) that one lane has sent and received. It starts
 * as zeros.
 */
struct cuda_probes {
    uint64_t sent;                                             /* a bit for each of our GPUs */
    struct hw_gpu_peer_probe *peer_probes[HW_GPU_MAX_DEVICES]; /* for each of the peer's */
};

/* The type of the message that carries a P2P probe, on every CUDA lane. */
#define CUDA_P2P_PROBE 5

/*
 * Sends the P2P probe of GPU `device`, unless this lane has sent it before. Call it before sharing
 * memory of that GPU. The caller holds the connection's lock. Returns a status.
 */
int cuda_probes_send(struct cuda_probes *probes, struct hw_lane *lane, int device);

/*
 * Handles CUDA_P2P_PROBE: stores the peer's probe, and takes over its descriptor. The caller holds
 * the connection's lock. Returns a status.
 */
int cuda_probes_take(struct cuda_probes *probes, struct hw_reader *in,
                     const struct hw_msg *message);

/*
 * Returns the P2P probe of the peer's GPU that holds `share`, or NULL if the peer has sent none.
 * The caller holds the connection's lock.
 */
struct hw_gpu_peer_probe *cuda_probes_find(const struct cuda_probes *probes,
                                           const struct hw_gpu_share *share);

/* Drops the lane's references to the peer's probes. The caller holds the connection's lock. */
void cuda_probes_free(struct cuda_probes *probes);

struct cuda_view {
    struct hw_gpu_view *view;
    int device;
    SLIST_ENTRY(cuda_view) in_list;
};

/* Memory that a process has shared, mapped once for each of our GPUs that uses it. */
struct cuda_memory {
    struct hw_gpu_share share;
    struct hw_gpu_peer_probe *peer_probe; /* the lane's, or NULL */
    /* the descriptor of its one chunk; NULL if the caller adds chunks to the views */
    const int *fd;
    SLIST_HEAD(, cuda_view) views;
};

/*
 * Maps the memory for GPU `device`; the first call starts that. Adding `*shift` to the owner's
 * address then gives ours, and the view's hw_gpu_trait bits are added to `*traits`. The caller
 * holds the connection's lock. Returns HAUL_PENDING until it is mapped, then a status.
 */
int cuda_memory_map(struct cuda_memory *memory, int device, uint64_t *shift, unsigned *traits);

/*
 * Closes all views of the memory and zeroes the struct. No copy may be using them. The caller holds
 * the connection's lock.
 */
void cuda_memory_close(struct cuda_memory *memory);

/*
 * Refuses the lane "cuda-ring", with hw_error() as the reason: a GPU that cannot map the peer's
 * memory cannot map the staging buffer either. The caller holds the connection's lock.
 */
void cuda_ring_refuse(struct hw_conn *conn);

#endif
