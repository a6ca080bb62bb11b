/* Makes one process's memory addressable for another's GPU. Only in builds with CUDA. */
#ifndef HW_GPU_SHARE_H
#define HW_GPU_SHARE_H

#include "plugin/base/wire.h"
#include "plugin/gpu/memory/chunk.h"
#include "plugin/gpu/memory/p2p_probe.h"

#define HW_GPU_MAX_CHUNKS 16 /* exported at a time: each takes a descriptor and a millisecond */

enum hw_gpu_share_kind {
    HW_GPU_SHARE_ADDRESS = 1, /* within one process */
    HW_GPU_SHARE_HANDLE = 2,  /* one allocation of cuMemAlloc() */
    HW_GPU_SHARE_CHUNKS = 3,  /* chunks of cuMemCreate(), which follow as descriptors */
    HW_GPU_SHARE_FABRIC = 4,  /* chunks of cuMemCreate(), which follow as fabric handles */
    HW_GPU_SHARE_HOST = 5,    /* shared host memory, which follows as one chunk */
};

/* The allocations that hold a range, in their owner's addresses. */
struct hw_gpu_share {
    enum hw_gpu_share_kind kind;
    int device; /* the owner's ordinal, or -1 for host memory */
    uint64_t base;
    uint64_t size;
    union {
        uint8_t handle[64];
        uint64_t offset; /* of host memory, in its file */
    };
};

#define HW_GPU_SHARE_WIRE_SIZE (1 + 4 + 8 + 8 + 64)

/*
 * Describes the allocations behind a range of GPU memory, for a peer to map. Thread-safe. Returns a
 * status, with the reason if they cannot be exported.
 */
int hw_gpu_share(int device, uint64_t address, uint64_t length, bool same_process,
                 struct hw_gpu_share *share);

/*
 * Exports the first `*count` chunks that hold a range. The caller closes their descriptors.
 * Thread-safe. Returns an error only if it exported none.
 */
int hw_gpu_share_chunks(int device, uint64_t address, uint64_t length, bool fabric,
                        struct hw_gpu_chunk chunks[HW_GPU_MAX_CHUNKS], unsigned *count);

/* Encodes a share in HW_GPU_SHARE_WIRE_SIZE bytes. */
void hw_gpu_share_put(struct hw_writer *out, const struct hw_gpu_share *share);

/*
 * Decodes a share. Returns HAUL_EIO if it is malformed, or is a bare address from another process.
 */
int hw_gpu_share_get(struct hw_reader *in, bool same_process, struct hw_gpu_share *share);

/*
 * A view is a share that is mapped for one of our GPUs. The worker thread does the mapping, so no
 * call on a view waits. Calls on one view must not overlap.
 */
struct hw_gpu_view;

/* What a copy should know of a view. Memory on an unknown GPU counts as on another. */
enum hw_gpu_trait { HW_GPU_OTHER_GPU = 1, HW_GPU_SMALL_PAGES = 2 };

/*
 * The P2P probe of a peer's GPU, and which of our GPUs have passed its test. It is
 * reference-counted.
 */
struct hw_gpu_peer_probe;

/*
 * Returns a new peer probe with one reference, which takes over the descriptor, or NULL without
 * memory.
 */
struct hw_gpu_peer_probe *hw_gpu_peer_probe_new(const struct hw_gpu_p2p_probe *probe);

/* Drops a reference; the last closes the descriptor. Ignores NULL. Thread-safe. */
void hw_gpu_peer_probe_put(struct hw_gpu_peer_probe *peer_probe);

/* Copies the UUID of the peer's GPU, or zeros if `peer_probe` is NULL. */
void hw_gpu_peer_probe_uuid(const struct hw_gpu_peer_probe *peer_probe, uint8_t uuid[16]);

/*
 * Opens a view of a share for GPU `device`. Mapping starts at once, or when its chunks are added.
 * `peer_probe` is that of the share's GPU, or NULL if the peer has sent none. Returns a status.
 */
int hw_gpu_view_open(int device, const struct hw_gpu_share *share,
                     struct hw_gpu_peer_probe *peer_probe, struct hw_gpu_view **view);

/* Returns the view's hw_gpu_trait bits. */
unsigned hw_gpu_view_traits(const struct hw_gpu_view *view);

/*
 * Returns HAUL_PENDING until the view is mapped, then a status. After HAUL_OK, adding `*shift` to
 * the owner's address gives ours.
 */
int hw_gpu_view_poll(struct hw_gpu_view *view, uint64_t *shift);

/*
 * Returns true if the view waits for more chunks, and stores the owner's address at which they
 * start.
 */
bool hw_gpu_view_needs_chunks(struct hw_gpu_view *view, uint64_t *address);

/*
 * Hands the view the chunks that it needs, and takes over their descriptors. A `count` of 0 fails
 * the view, with hw_error() as the reason.
 */
void hw_gpu_view_add_chunks(struct hw_gpu_view *view, const struct hw_gpu_chunk *chunks,
                            unsigned count);

/*
 * Has the worker unmap and free the view, even while it is being mapped. No copy may be using it.
 */
void hw_gpu_view_close(struct hw_gpu_view *view);

#endif
