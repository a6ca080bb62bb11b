/* Makes shared allocations, and finds the one around an address. */
#include "plugin/base/arena.h"

#include <errno.h>
#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "plugin/base/error.h"
#include "plugin/base/sys.h"
#include "plugin/base/util.h"

/* More than any address space, and far from overflow. */
#define MAX_LENGTH (UINT64_C(1) << 56)

struct allocation {
    struct hw_arena arena;
    uint64_t holds;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *tree;
static uint64_t last_id;

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
    pthread_mutex_unlock(&lock);
}

/* A child must not inherit the lock from a thread that it does not have. */
__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(take_lock, drop_lock, drop_lock);
}

/* Ranges that overlap are equal, so one byte finds the allocation around it. */
static int compare(const void *left, const void *right)
{
    const struct hw_arena *a = left;
    const struct hw_arena *b = right;
    uintptr_t a_start = (uintptr_t)a->address;
    uintptr_t b_start = (uintptr_t)b->address;

    if (a_start < b_start)
        return b_start - a_start < a->length ? 0 : -1;
    return a_start - b_start < b->length ? 0 : 1;
}

static struct allocation *find(void *address)
{
    struct hw_arena byte = {.address = address, .length = 1};
    struct allocation **node = tfind(&byte, &tree, compare);

    return node ? *node : NULL;
}

static int insert(struct allocation *item)
{
    int status = HAUL_OK;

    take_lock();
    item->arena.id = ++last_id;

    struct allocation **node = tsearch(item, &tree, compare);

    if (!node)
        status = hw_no_memory("a shared allocation");
    else if (*node != item)
        status = hw_fail(HAUL_ESTATE, "the allocation at %p was unmapped without mem_free()",
                         (*node)->arena.address);
    drop_lock();
    return status;
}

static void destroy(struct allocation *item)
{
    munmap(item->arena.address, item->arena.length);
    hw_fd_close(&item->arena.fd);
    free(item);
}

/* In a sandbox without shared memory the allocation is private, which costs only local/map. */
static int map(struct hw_arena *arena)
{
    int status = hw_shm_create("haulway-arena", arena->length, &arena->fd, &arena->address);

    if (!status || !hw_is_forbidden(errno))
        return status;
    arena->address =
        mmap(NULL, arena->length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (arena->address == MAP_FAILED)
        return hw_fail(HAUL_ERESOURCE, "cannot allocate %" PRIu64 " bytes: %m", arena->length);
    return HAUL_OK;
}

int hw_arena_alloc(uint64_t length, const struct hw_arena **arena)
{
    if (!length)
        return hw_fail(HAUL_EINVAL, "cannot allocate 0 bytes");
    if (length > MAX_LENGTH)
        return hw_fail(HAUL_ERESOURCE, "cannot allocate %" PRIu64 " bytes", length);

    struct allocation *item = calloc(1, sizeof(*item));

    if (!item)
        return hw_no_memory("a shared allocation");
    item->arena.length = hw_round_up(length, (uint64_t)sysconf(_SC_PAGESIZE));

    int status = map(&item->arena);

    if (status) {
        free(item);
        return status;
    }
    /* A wish: transparent_hugepage/shmem_enabled decides. */
    madvise(item->arena.address, item->arena.length, MADV_HUGEPAGE);
    status = insert(item);
    if (status)
        destroy(item);
    else
        *arena = &item->arena;
    return status;
}

int hw_arena_free(void *address)
{
    int status = HAUL_OK;

    take_lock();

    struct allocation *item = find(address);

    if (!item || item->arena.address != address)
        status = hw_fail(HAUL_EINVAL, "%p is not an address that mem_alloc() returned", address);
    else if (item->holds)
        status = hw_fail(HAUL_EBUSY, "a registered region lies in the allocation at %p", address);
    else
        tdelete(item, &tree, compare);
    drop_lock();
    if (!status)
        destroy(item);
    return status;
}

const struct hw_arena *hw_arena_hold(uint64_t address, uint64_t length)
{
    const struct hw_arena *arena = NULL;

    take_lock();

    struct allocation *item = find(hw_pointer(address));

    if (item && hw_within(address, length, (uintptr_t)item->arena.address, item->arena.length)) {
        item->holds++;
        arena = &item->arena;
    }
    drop_lock();
    return arena;
}

void hw_arena_drop(const struct hw_arena *arena)
{
    take_lock();
    HW_CONTAINER(arena, struct allocation, arena)->holds--;
    drop_lock();
}

const struct hw_arena *hw_arena_hold_shared(uint64_t address, uint64_t length)
{
    const struct hw_arena *arena = hw_arena_hold(address, length);

    if (!arena || arena->fd >= 0)
        return arena;
    hw_arena_drop(arena);
    return NULL;
}
