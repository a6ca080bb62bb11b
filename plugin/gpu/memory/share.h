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
    HW_GPU_SHARE_FABRIC = 4,  /* the same, as fabric handles */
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

/* Describes the allocations behind a range. Fails, with the reason, if they cannot be exported. */
int hw_gpu_share(int device, uint64_t address, uint64_t length, bool same_process,
                 struct hw_gpu_share *share);
/* Exports the first chunks that hold the range. The caller closes the descriptors. */
int hw_gpu_share_chunks(int device, uint64_t address, uint64_t length, bool fabric,
                        struct hw_gpu_chunk chunks[HW_GPU_MAX_CHUNKS], unsigned *count);
void hw_gpu_share_put(struct hw_writer *out, const struct hw_gpu_share *share);
int hw_gpu_share_get(struct hw_reader *in, bool same_process, struct hw_gpu_share *share);

/* A share, mapped for one of our GPUs. Another thread does the mapping: no call here waits. */
struct hw_gpu_view;

/* What a copy should know of a view. Memory on an unknown GPU counts as on another. */
enum hw_gpu_trait { HW_GPU_OTHER_GPU = 1, HW_GPU_SMALL_PAGES = 2 };

/* The P2P probe of a peer's GPU, and which of our GPUs have passed its test. Views hold it. */
struct hw_gpu_peer_probe;

/* Takes the P2P probe's descriptor. NULL without memory. */
struct hw_gpu_peer_probe *hw_gpu_peer_probe_new(const struct hw_gpu_p2p_probe *probe);
void hw_gpu_peer_probe_put(struct hw_gpu_peer_probe *peer_probe);
/* Copies the UUID of the peer's GPU, or zeros if `trial` is NULL. */
void hw_gpu_peer_probe_uuid(const struct hw_gpu_peer_probe *peer_probe, uint8_t uuid[16]);

/* `trial` is that of the share's GPU, or NULL if the peer has sent none. */
int hw_gpu_view_open(int device, const struct hw_gpu_share *share,
                     struct hw_gpu_peer_probe *peer_probe, struct hw_gpu_view **view);
unsigned hw_gpu_view_traits(const struct hw_gpu_view *view);
/* HAUL_PENDING until it is mapped. Adding `*shift` to the owner's address then gives ours. */
int hw_gpu_view_poll(struct hw_gpu_view *view, uint64_t *shift);
/* Whether it is ready for more chunks, and at which of the owner's addresses they start. */
bool hw_gpu_view_needs_chunks(struct hw_gpu_view *view, uint64_t *address);
/*
 * Gives it the chunks that it wanted, with their descriptors. No chunks make it fail, with
 * hw_error() as the reason.
 */
void hw_gpu_view_add_chunks(struct hw_gpu_view *view, const struct hw_gpu_chunk *chunks,
                            unsigned count);
/* Unmaps and frees it, even while it is being mapped. No copy may be using it. */
void hw_gpu_view_close(struct hw_gpu_view *view);

#endif
