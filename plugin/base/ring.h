/*
 * A byte stream through shared memory, with one writer and one reader. Each end keeps its own
 * position, and clamps what the other end publishes, so a damaged ring cannot lead outside itself.
 */
#ifndef HW_RING_H
#define HW_RING_H

#include <stdatomic.h>

#include "plugin/base/util.h"

/*
 * The two positions, in shared memory. Zeros are an empty ring. Each has two cache lines to itself,
 * since prefetchers fetch lines in pairs.
 */
struct hw_ring_shared {
    _Alignas(2 * HW_CACHE_LINE) _Atomic uint64_t written;
    _Alignas(2 * HW_CACHE_LINE) _Atomic uint64_t read;
};

/* The writer's or the reader's private view of a ring. */
struct hw_ring {
    struct hw_ring_shared *shared;
    uint8_t *data;
    uint64_t size; /* a power of two */
    uint64_t position;
    uint64_t other; /* the other end's position when we last looked */
};

/*
 * For the writer: returns the next contiguous free space, or NULL if the ring is full. Stores its
 * size, which is at most `most`, in `*length`.
 */
static inline void *hw_ring_reserve(struct hw_ring *ring, size_t most, size_t *length)
{
    uint64_t offset = ring->position & (ring->size - 1);
    uint64_t want = hw_min(most, ring->size - offset);

    if (ring->position - ring->other > ring->size - want)
        ring->other = atomic_load_explicit(&ring->shared->read, memory_order_acquire);
    *length = hw_min(want, ring->size - hw_min(ring->position - ring->other, ring->size));
    return *length ? ring->data + offset : NULL;
}

/* For the writer: publishes the first `length` bytes of the reserved space. */
static inline void hw_ring_commit(struct hw_ring *ring, size_t length)
{
#ifdef __x86_64__
    /* Stores take effect in order. Ask for the counter's line while the data's are on their way. */
    __asm__("prefetchw %0" : : "m"(*(const char *)ring->shared));
#endif
    ring->position += length;
    atomic_store_explicit(&ring->shared->written, ring->position, memory_order_release);
}

/*
 * For the reader: returns the next contiguous unread bytes, or NULL if the ring is empty. Stores
 * their number, which is at most `most`, in `*length`.
 */
static inline const void *hw_ring_peek(struct hw_ring *ring, size_t most, size_t *length)
{
    uint64_t offset = ring->position & (ring->size - 1);

    if (ring->other == ring->position) {
        /* Fetch the data's line along with the counter's, and not after it. */
        __builtin_prefetch(ring->data + offset);
        ring->other = atomic_load_explicit(&ring->shared->written, memory_order_acquire);
    }
    *length = hw_min(hw_min(most, ring->size - offset), ring->other - ring->position);
    return *length ? ring->data + offset : NULL;
}

/* For the reader: gives the first `length` unread bytes back to the writer. */
static inline void hw_ring_consume(struct hw_ring *ring, size_t length)
{
    ring->position += length;
    atomic_store_explicit(&ring->shared->read, ring->position, memory_order_release);
}

/* For the writer: returns whether the reader has consumed everything. */
static inline bool hw_ring_drained(struct hw_ring *ring)
{
    return atomic_load_explicit(&ring->shared->read, memory_order_acquire) == ring->position;
}

#endif
