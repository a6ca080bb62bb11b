/* The process's table of handles. */
#include "plugin/base/handle.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/queue.h>

#include "plugin/base/error.h"
#include "plugin/base/util.h"

/*
 * A handle is its kind (4 bits), a generation (32) and a slot's index (28). The slot's state has
 * the same upper 36 bits, then a flag for being live, then the count of references.
 */
#define INDEX_BITS 28
#define LOW_MASK ((UINT64_C(1) << INDEX_BITS) - 1)
#define LIVE (UINT64_C(1) << (INDEX_BITS - 1))
#define KIND_SHIFT 60
#define PAGE_SLOTS 4096u
#define MAX_SLOTS (1u << 26)

/* One to a cache line, so that threads with different objects do not meet. */
struct slot {
    _Alignas(HW_CACHE_LINE) _Atomic uint64_t state;
    struct hw_object *object;
    /* The rest is under the lock. */
    uint32_t next_free;
    LIST_HEAD(, slot) owned;
    LIST_ENTRY(slot) sibling; /* in its owner's list */
    bool has_owner;
};

static struct slot *pages[MAX_SLOTS / PAGE_SLOTS];
static _Atomic uint32_t slot_count;
static uint32_t first_free; /* the index of the first free slot plus one, or 0 */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct slot *slot_of(uint64_t handle)
{
    return &pages[(handle & LOW_MASK) / PAGE_SLOTS][handle % PAGE_SLOTS];
}

static int take_slot(uint32_t *index)
{
    if (first_free) {
        *index = first_free - 1;
        first_free = slot_of(*index)->next_free;
        return HAUL_OK;
    }
    *index = slot_count;
    if (*index == MAX_SLOTS)
        return hw_fail(HAUL_ELIMIT, "the process has %u handles, which is the limit", MAX_SLOTS);
    if (*index % PAGE_SLOTS == 0) {
        void *page = mmap(NULL, PAGE_SLOTS * sizeof(struct slot), PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        if (page == MAP_FAILED)
            return hw_no_memory("handles");
        pages[*index / PAGE_SLOTS] = page;
    }
    slot_count++;
    return HAUL_OK;
}

static void adopt(struct slot *slot, const struct hw_object *owner)
{
    slot->has_owner = owner;
    if (owner)
        LIST_INSERT_HEAD(&slot_of(owner->handle)->owned, slot, sibling);
}

int hw_object_publish(struct hw_object *object, enum hw_kind kind, const struct hw_object *owner,
                      void (*destroy)(struct hw_object *object))
{
    uint32_t index;

    pthread_mutex_lock(&lock);
    int status = take_slot(&index);

    if (!status)
        adopt(slot_of(index), owner);
    pthread_mutex_unlock(&lock);
    if (status)
        return status;

    struct slot *slot = slot_of(index);
    uint64_t generation = (uint32_t)((slot->state >> INDEX_BITS) + 1);
    uint64_t upper = (uint64_t)kind << KIND_SHIFT | generation << INDEX_BITS;

    object->handle = upper | index;
    object->destroy = destroy;
    slot->object = object;
    atomic_store_explicit(&slot->state, upper | LIVE | 2, memory_order_release);
    return HAUL_OK;
}

bool hw_object_retire(struct hw_object *object)
{
    if (!(atomic_fetch_and(&slot_of(object->handle)->state, ~LIVE) & LIVE))
        return false;
    hw_object_put(object);
    return true;
}

/* Only the kind and the generation of `handle` count. */
static inline void *hold_if_live(struct slot *slot, uint64_t handle, enum hw_kind kind)
{
    uint64_t state = atomic_load_explicit(&slot->state, memory_order_relaxed);

    if (handle >> KIND_SHIFT != kind)
        return NULL;
    do {
        if ((state ^ handle) > LOW_MASK || !(state & LIVE))
            return NULL;
    } while (!atomic_compare_exchange_weak(&slot->state, &state, state + 1));
    return slot->object;
}

static inline void *find(uint64_t handle, enum hw_kind kind)
{
    return (handle & LOW_MASK) < slot_count ? hold_if_live(slot_of(handle), handle, kind) : NULL;
}

void *hw_object_find(uint64_t handle, enum hw_kind kind)
{
    return find(handle, kind);
}

void *hw_object_get(uint64_t handle, enum hw_kind kind)
{
    static const char *const names[] = {"", "agent", "region", "peer", "transfer", "cue", "team"};
    void *object = find(handle, kind);
    uint64_t given = handle >> KIND_SHIFT;

    if (object)
        return object;
    if (given == kind)
        hw_set_error("the %s handle %#" PRIx64 " is stale: what it named is closed", names[kind],
                     handle);
    else if (given && given < HW_COUNT(names))
        hw_set_error("wrong kind of handle: %#" PRIx64 " is for a %s, and the call wants the %s's",
                     handle, names[given], names[kind]);
    else
        hw_set_error("%#" PRIx64 " is no %s handle", handle, names[kind]);
    return NULL;
}

void *hw_object_next(const struct hw_object *owner, enum hw_kind kind, struct hw_object *previous)
{
    void *object = NULL;

    pthread_mutex_lock(&lock);
    /* The reference to `previous` has kept it in the list. */
    struct slot *slot = previous ? LIST_NEXT(slot_of(previous->handle), sibling)
                                 : LIST_FIRST(&slot_of(owner->handle)->owned);

    for (; slot && !object; slot = LIST_NEXT(slot, sibling))
        object = hold_if_live(slot, slot->state, kind);
    pthread_mutex_unlock(&lock);
    if (previous)
        hw_object_put(previous);
    return object;
}

void hw_object_hold(struct hw_object *object)
{
    atomic_fetch_add_explicit(&slot_of(object->handle)->state, 1, memory_order_relaxed);
}

/* Not inline, so that the common hw_object_put() saves no registers. */
__attribute__((noinline)) static void dispose(struct hw_object *object)
{
    struct slot *slot = slot_of(object->handle);

    pthread_mutex_lock(&lock);
    if (slot->has_owner)
        LIST_REMOVE(slot, sibling);
    slot->object = NULL;
    slot->next_free = first_free;
    first_free = (uint32_t)(object->handle & LOW_MASK) + 1;
    pthread_mutex_unlock(&lock);
    /* This comes last, since it may drop the last reference to the owner, whose list it was in. */
    object->destroy(object);
}

void hw_object_put(struct hw_object *object)
{
    struct slot *slot = slot_of(object->handle);

    if ((atomic_fetch_sub_explicit(&slot->state, 1, memory_order_acq_rel) & LOW_MASK) == 1)
        dispose(object);
}

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
}

static void after_fork(void)
{
    pthread_mutex_unlock(&lock);
}

/* The child has none of the objects' threads and sockets, so it may not use them. */
static void in_child(void)
{
    for (uint32_t i = 0; i < slot_count; i++)
        atomic_fetch_and(&slot_of(i)->state, ~LIVE);
    after_fork();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(before_fork, after_fork, in_child);
}
