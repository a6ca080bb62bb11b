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

/* The memory is zeroed, and no page is touched yet. */
int hw_arena_alloc(uint64_t length, const struct hw_arena **arena);
/* HAUL_EBUSY while hw_arena_hold() holds it. HAUL_EINVAL if no allocation starts at the address. */
int hw_arena_free(void *address);
/* The allocation that holds the whole range, or NULL. It stays until hw_arena_drop(). */
const struct hw_arena *hw_arena_hold(uint64_t address, uint64_t length);
/* Acts as hw_arena_hold(), but returns NULL also if other processes cannot map the allocation. */
const struct hw_arena *hw_arena_hold_shared(uint64_t address, uint64_t length);
void hw_arena_drop(const struct hw_arena *arena);

#endif
