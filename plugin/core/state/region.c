/* Changes a region's state, registers it with engines on first use, and notices replaced memory. */
#include "plugin/core/state/region.h"

#include <inttypes.h>

#include "plugin/base/error.h"
#include "plugin/core/state/wake.h"
#include "plugin/gpu/gpu.h"

#define REMAP_POLL_INTERVAL (150 * HW_MS)

enum hw_revoke_cause hw_region_cause(const struct hw_region *region)
{
    enum hw_region_state state = region->state;

    if (state >= HW_REGION_DEREGISTERING)
        return HW_DEREGISTERED;
    return state >= HW_REGION_SUSPENDING ? HW_SUSPENDED : HW_REMAPPED;
}

const char *hw_cause_text(enum hw_revoke_cause cause)
{
    return cause == HW_DEREGISTERED ? "deregistered"
           : cause == HW_SUSPENDED  ? "suspended"
                                    : "unmapped or replaced the memory of";
}

static int closed(const struct hw_region *region)
{
    return hw_fail(HAUL_EREVOKED, "its owner has %s the region",
                   hw_cause_text(hw_region_cause(region)));
}

static void take_from_engines(struct hw_region *region)
{
    for (int i = 0; i < HW_ENGINES; i++) {
        struct hw_engine *engine = &region->agent->engines[i].engine;

        if (atomic_exchange(&region->engines[i].registered, false) && engine->ops->mem_deregister)
            engine->ops->mem_deregister(engine, region->engines[i].mem);
        free(region->engines[i].refusal);
        region->engines[i].refusal = NULL;
    }
    region->identity = 0;
}

static bool counts_as_closed(enum hw_region_state state)
{
    return state != HW_REGION_ACTIVE && state != HW_REGION_DEREGISTERED;
}

void hw_region_set_state(struct hw_region *region, enum hw_region_state state)
{
    struct hw_agent *agent = region->agent;
    enum hw_region_state old = region->state;

    if (!counts_as_closed(state) || state == HW_REGION_SUSPENDED)
        take_from_engines(region);
    if (state == HW_REGION_DEREGISTERED && region->arena) {
        hw_arena_drop(region->arena);
        region->arena = NULL;
    }
    agent->closed_regions += counts_as_closed(state) - counts_as_closed(old);
    agent->deregistering += (state == HW_REGION_DEREGISTERING) - (old == HW_REGION_DEREGISTERING);
    region->state = state;
    region->generation++;
    if (state == HW_REGION_DEREGISTERING)
        hw_region_table_remove(&agent->regions, region->ref.extent.id);
    /*
     * The count rises after the region has left the table. So a prepare that found the region has
     * read an older count, and its post checks the regions again.
     */
    agent->closings += hw_region_is_draining(region);
}

bool hw_region_complete_revocation(struct hw_region *region, uint32_t generation)
{
    pthread_mutex_lock(&region->lock);

    enum hw_region_state state = region->state;
    bool unchanged = region->generation == generation;

    if (unchanged)
        hw_region_set_state(region, state == HW_REGION_REMAPPING    ? HW_REGION_ACTIVE
                                    : state == HW_REGION_SUSPENDING ? HW_REGION_SUSPENDED
                                                                    : HW_REGION_DEREGISTERED);
    pthread_mutex_unlock(&region->lock);
    return unchanged;
}

bool hw_region_is_registered(const struct hw_region *region)
{
    for (int i = 0; i < HW_ENGINES; i++)
        if (region->engines[i].registered)
            return true;
    return false;
}

static void push_watched(struct hw_region *region)
{
    struct hw_remaps *remaps = &region->agent->remaps;

    region->next_watched = remaps->watched;
    while (!atomic_compare_exchange_weak(&remaps->watched, &region->next_watched, region))
        ;
}

static void watch(struct hw_region *region)
{
    struct hw_agent *agent = region->agent;

    region->watched = true;
    hw_region_ref_hold(&region->ref);
    agent->remaps.count++;
    push_watched(region);
    hw_poller_schedule(agent, &agent->remaps.poller, hw_now() + REMAP_POLL_INTERVAL);
}

static void begin_remapping(struct hw_region *region)
{
    hw_region_set_state(region, HW_REGION_REMAPPING);
    if (atomic_exchange(&region->revocation.deferred, true))
        return;
    hw_region_ref_hold(&region->ref);
    hw_revocation_defer(region->agent, &region->revocation);
}

static int verify(struct hw_region *region, bool exporting)
{
    const struct hw_extent *extent = &region->ref.extent;
    uint64_t identity;

    if (hw_region_is_closed(region))
        return closed(region);
    if (!region->movable)
        return HAUL_OK;

    bool mapped = !hw_gpu_identify(extent->device, extent->address, extent->length, &identity);

    if (region->identity && (!mapped || identity != region->identity))
        begin_remapping(region);
    if (!mapped || hw_region_is_closed(region))
        return closed(region);
    if (exporting)
        region->identity = identity;
    if (exporting && !region->watched)
        watch(region);
    return HAUL_OK;
}

int hw_region_verify(struct hw_region *region, bool exporting)
{
    if (!region->movable)
        return HAUL_OK;
    pthread_mutex_lock(&region->lock);
    int status = verify(region, exporting);

    pthread_mutex_unlock(&region->lock);
    return status;
}

bool hw_remaps_poll(struct hw_agent *agent, int64_t now, int64_t *due)
{
    for (struct hw_region *region = atomic_exchange(&agent->remaps.watched, NULL), *next; region;
         region = next) {
        next = region->next_watched;
        pthread_mutex_lock(&region->lock);
        verify(region, false);

        bool watched = region->watched = region->identity;

        pthread_mutex_unlock(&region->lock);
        if (watched) {
            push_watched(region);
            *due = now + REMAP_POLL_INTERVAL;
        } else {
            agent->remaps.count--;
            hw_region_ref_put(&region->ref);
        }
    }
    return false;
}

void hw_remaps_stop(struct hw_agent *agent)
{
    /* The regions are deregistered, so none is watched again. */
    hw_remaps_poll(agent, 0, &(int64_t){0});
}

static int register_with(struct hw_region *region, int index)
{
    struct hw_engine *engine = &region->agent->engines[index].engine;

    if (hw_region_is_closed(region))
        return closed(region);
    if (region->engines[index].refusal)
        return hw_fail(HAUL_ENOPATH, "%s", region->engines[index].refusal);
    if (region->engines[index].registered)
        return HAUL_OK;
    if (verify(region, true))
        return HAUL_EREVOKED;
    if (engine->ops->mem_register(engine, &region->ref.extent, &region->engines[index].mem)) {
        hw_log(HAUL_LOG_INFO, "%s cannot reach the region at %#" PRIx64 " directly: %s",
               engine->ops->name, region->ref.extent.address, hw_error());
        region->engines[index].refusal = strdup(hw_error());
        return HAUL_ENOPATH;
    }
    region->engines[index].registered = true;
    return HAUL_OK;
}

int hw_region_mem(struct hw_region *region, int engine, bool may_wait, void **mem)
{
    *mem = NULL;
    if (!hw_engine_list[engine]->mem_register)
        return HAUL_OK;
    if (!region->engines[engine].registered || hw_region_is_closed(region)) {
        if (!may_wait)
            return HAUL_PENDING;
        pthread_mutex_lock(&region->lock);
        int status = register_with(region, engine);

        pthread_mutex_unlock(&region->lock);
        if (status)
            return status;
    }
    *mem = region->engines[engine].mem;
    return HAUL_OK;
}
