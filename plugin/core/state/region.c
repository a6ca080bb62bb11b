/* Registers a region with an engine on first use, and notices when its memory has been replaced. */
#include "plugin/core/state/region.h"

#include <inttypes.h>

#include "plugin/base/error.h"
#include "plugin/core/state/wake.h"
#include "plugin/gpu/gpu.h"

enum hw_revoke_cause hw_region_cause(const struct hw_region *region)
{
    if (region->revoked)
        return HW_DEREGISTERED;
    return region->pauses & 1u << HW_SUSPENDED ? HW_SUSPENDED : HW_REMAPPED;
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

void hw_region_pause(struct hw_region *region, enum hw_revoke_cause cause, bool on)
{
    if (on == (region->pauses >> cause & 1))
        return;
    region->agent->paused_regions += on ? 1 : -1;
    region->pauses ^= 1u << cause;
    region->agent->revocations += on;
}

void hw_region_unregister(struct hw_region *region)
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

bool hw_region_is_registered(const struct hw_region *region)
{
    for (int i = 0; i < HW_ENGINES; i++)
        if (region->engines[i].registered)
            return true;
    return false;
}

static void watch(struct hw_region *region)
{
    struct hw_remaps *remaps = &region->agent->remaps;

    region->watched = true;
    hw_region_ref_hold(&region->ref);
    region->next_watched = remaps->added;
    while (!atomic_compare_exchange_weak(&remaps->added, &region->next_watched, region))
        ;
    remaps->any = true;
    hw_loop_interrupt(&region->agent->loop);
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

    if (region->identity && (!mapped || identity != region->identity)) {
        hw_region_pause(region, HW_REMAPPED, true);
        region->agent->remaps.due = true;
        hw_loop_interrupt(&region->agent->loop);
    }
    if (!mapped || region->pauses)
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
