/* The members' shared state, their memory, and which failures are to be expected. */
#include <sys/mman.h>

#include "test/faults/chaos/chaos.h"

/*
 * ThreadSanitizer cannot see what orders these accesses: other processes, or the shared memory of
 * a member's link to itself, which the two ends map at different addresses.
 */
#define ORDERED_ELSEWHERE __attribute__((no_sanitize("thread")))

struct shm *shm;

ORDERED_ELSEWHERE static void copy_advert(struct advert *to, const struct advert *from)
{
    for (size_t i = 0; i < sizeof(*to); i++)
        __atomic_store_n((char *)to + i, __atomic_load_n((const char *)from + i, __ATOMIC_ACQUIRE),
                         __ATOMIC_RELEASE);
}

#define IN_EACH_BYTE UINT64_C(0x0101010101010101)

ORDERED_ELSEWHERE bool holds_only(const void *bytes, size_t length, int value)
{
    const volatile uint64_t *words = bytes;

    for (size_t i = 0; i < length / sizeof(*words); i++)
        if (words[i] != (uint64_t)value * IN_EACH_BYTE)
            return false;
    return true;
}

ORDERED_ELSEWHERE void *fill_lent(void *bytes, int value)
{
    volatile uint64_t *words = bytes;

    for (size_t i = 0; i < SCRATCH_SIZE / sizeof(*words); i++)
        words[i] = (uint64_t)value * IN_EACH_BYTE;
    return bytes;
}

void notice_post(struct notice *notice, haul_agent_t agent, haul_region_t region, uint64_t life,
                 const void *address)
{
    struct haul_blob_params params = {sizeof(params), HAUL_BLOB_SELECT, &region, 1};
    struct advert advert = {life, (uintptr_t)address};
    size_t length = sizeof(advert.blob);

    CHECK_OK(haul->blob_export(agent, &params, advert.blob, &length));
    advert.length = length;
    notice->version |= 1;
    copy_advert(&notice->advert, &advert);
    notice->version++;
}

bool notice_read(const struct notice *notice, struct advert *advert)
{
    uint64_t version = notice->version;

    copy_advert(advert, &notice->advert);
    return version && version % 2 == 0 && notice->version == version;
}

ORDERED_ELSEWHERE uint64_t slot_hash(const void *slot)
{
    const uint64_t *words = slot;
    uint64_t hash = 0;

    for (size_t i = 0; i < SLOT_SIZE / sizeof(*words); i++)
        hash = (hash ^ words[i] ^ hash >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    return hash;
}

void *memory_get(bool shared, size_t size)
{
    void *memory = NULL;

    if (shared)
        CHECK_OK(haul->mem_alloc(size, -1, &memory));
    else
        memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

void memory_put(bool shared, void *memory, size_t size)
{
    if (shared)
        CHECK_OK(haul->mem_free(memory));
    else
        CHECK(!munmap(memory, size));
}

haul_region_t memory_register(haul_agent_t agent, void *memory, size_t size)
{
    struct haul_region_params params = {sizeof(params), 0, memory, size};
    haul_region_t region = 0;

    CHECK_OK(haul->region_register(agent, &params, &region));
    return region;
}

bool is_gone(const struct actor *actor, unsigned member)
{
    return shm->members[member].life != actor->models[member].advert.life;
}

bool went_well(const struct actor *actor, unsigned member, int status)
{
    if (status == HAUL_OK)
        return true;
    CHECK_THAT(status != HAUL_PENDING, "a transfer to member %u hangs", member);
    CHECK_THAT(is_gone(actor, member), "member %u lives, yet %s: %s", member,
               haul->status_name(status), haul->last_error());
    shm->tallies[LOST]++;
    return false;
}

void release(haul_xfer_t xfer)
{
    int status;

    CHECK_SOON((status = haul->xfer_release(xfer)) != HAUL_EBUSY);
    CHECK_OK(status);
}
