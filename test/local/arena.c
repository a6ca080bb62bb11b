/* The allocator behind mem_alloc(). */
#include <sys/mman.h>
#include <unistd.h>

#include "plugin/base/arena.h"
#include "plugin/base/sys.h"
#include "test/support/support.h"

const bool t_loads_library_itself = true;

static const struct hw_arena *allocate(uint64_t length)
{
    const struct hw_arena *arena;

    CHECK_EQ(hw_arena_alloc(length, &arena), HAUL_OK);
    return arena;
}

T_CASE(zeroed_whole_pages_that_a_peer_can_map)
{
    const struct hw_arena *arena = allocate(1);
    char *bytes = arena->address;
    void *view;

    CHECK_EQ(arena->length, sysconf(_SC_PAGESIZE));
    for (size_t i = 0; i < arena->length; i++)
        CHECK_EQ(bytes[i], 0);
    CHECK_EQ(hw_shm_map(arena->fd, 0, arena->length, &view), HAUL_OK);
    bytes[7] = 42;
    CHECK_EQ(((char *)view)[7], 42);
    CHECK(ftruncate(arena->fd, 0));
    munmap(view, arena->length);
    CHECK_EQ(hw_arena_free(bytes), HAUL_OK);
}

T_CASE(a_hold_needs_the_whole_range_and_blocks_free)
{
    const struct hw_arena *arena = allocate(MIB);
    char *bytes = arena->address;
    uint64_t start = (uintptr_t)bytes;

    CHECK(!hw_arena_hold(start - 1, 2));
    CHECK(!hw_arena_hold(start + 1, MIB));
    CHECK(!hw_arena_hold(start + MIB, 1));
    CHECK(!hw_arena_hold(start + 8, UINT64_MAX));
    CHECK(hw_arena_hold(start, MIB) == arena);
    CHECK(hw_arena_hold(start + MIB - 1, 1) == arena);
    hw_arena_drop(arena);
    CHECK_EQ(hw_arena_free(bytes), HAUL_EBUSY);
    hw_arena_drop(arena);
    CHECK_EQ(hw_arena_free(bytes + 1), HAUL_EINVAL);
    CHECK_EQ(hw_arena_free(bytes), HAUL_OK);
    CHECK_EQ(hw_arena_free(bytes), HAUL_EINVAL);
    CHECK(!hw_arena_hold(start, 1));
}

T_CASE(impossible_lengths)
{
    const struct hw_arena *arena;

    CHECK_EQ(hw_arena_alloc(0, &arena), HAUL_EINVAL);
    CHECK_EQ(hw_arena_alloc(UINT64_MAX, &arena), HAUL_ERESOURCE);
    CHECK_EQ(hw_arena_alloc(UINT64_C(1) << 56, &arena), HAUL_ERESOURCE);
    CHECK_EQ(hw_arena_free(NULL), HAUL_EINVAL);
}

static void *churn(void *arg)
{
    uint64_t last_id = 0;

    for (size_t round = 1; round <= 200; round++) {
        const struct hw_arena *arena = allocate(round * KIB);

        CHECK(arena->id > last_id);
        last_id = arena->id;
        CHECK(hw_arena_hold((uintptr_t)arena->address + round, 1) == arena);
        hw_arena_drop(arena);
        CHECK_EQ(hw_arena_free(arena->address), HAUL_OK);
    }
    return NULL;
}

T_CASE(many_threads)
{
    pthread_t threads[4];

    for (size_t i = 0; i < T_COUNT(threads); i++)
        CHECK(!pthread_create(&threads[i], NULL, churn, NULL));
    for (size_t i = 0; i < T_COUNT(threads); i++)
        pthread_join(threads[i], NULL);
}
