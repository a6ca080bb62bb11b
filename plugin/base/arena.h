/* The process's allocator of shared host memory, which peers on this host can map. */
#ifndef HW_ARENA_H
#define HW_ARENA_H

#include <stdint.h>

/* One allocation. */
struct hw_arena {
    uint64_t id; /* never reused in this process */
    void *address;
    uint64_t length; /* whole pages */
    int fd; /* from hw_shm_create(); -1 where that is forbidden, and the memory is private */
};

/*
 * Allocates zeroed shared memory, and touches none of its pages. Any thread may call it. Returns
 * HAUL_OK or an error.
 */
int hw_arena_alloc(uint64_t length, const struct hw_arena **arena);

/*
 * Frees the allocation that starts at `address`. Any thread may call it. Returns HAUL_EBUSY while
 * hw_arena_hold() holds it, and HAUL_EINVAL if no allocation starts there.
 */
int hw_arena_free(void *address);

/*
 * Returns the allocation that contains the whole range, or NULL. It cannot be freed until
 * hw_arena_drop(). Any thread may call it.
 */
const struct hw_arena *hw_arena_hold(uint64_t address, uint64_t length);

/* Acts as hw_arena_hold(), but returns NULL also if other processes cannot map the allocation. */
const struct hw_arena *hw_arena_hold_shared(uint64_t address, uint64_t length);

/* Undoes one hw_arena_hold(). Any thread may call it. */
void hw_arena_drop(const struct hw_arena *arena);

#endif
