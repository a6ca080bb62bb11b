/* Registers, suspends and deregisters the agent's memory. */
#include "plugin/core/entry/register.h"

#include <inttypes.h>

#include "plugin/base/error.h"
#include "plugin/base/mapping.h"
#include "plugin/core/entry/revoke.h"
#include "plugin/core/target/publish.h"
#include "plugin/gpu/gpu.h"

static void free_region(struct hw_region_ref *ref)
{
    struct hw_region *region = hw_region_of(&ref->extent);

    free(region);
}

static void drop_handle(struct hw_object *object)
{
    struct hw_region *region = (struct hw_region *)object;
    struct hw_agent *agent = region->agent;

    hw_region_ref_put(&region->ref);
    hw_object_put(&agent->object);
}

static void withdraw(struct hw_region *region)
{
    if (atomic_exchange(&region->revoked, true))
        return;
    region->agent->deregistering++;
    /*
     * The count rises after the region has left the table. So a prepare that found the region has
     * read an older count, and its post checks the regions again.
     */
    hw_region_table_remove(&region->agent->regions, region->ref.extent.id);
    region->agent->revocations++;
}

/*
 * Takes the region from the engines once no transfer uses it. False if another thread was faster.
 */
static bool retire(struct hw_region *region)
{
    pthread_mutex_lock(&region->lock);
    hw_region_unregister(region);
    hw_region_pause(region, HW_SUSPENDED, false);
    hw_region_pause(region, HW_REMAPPED, false);
    if (region->arena)
        hw_arena_drop(region->arena);
    region->arena = NULL;
    pthread_mutex_unlock(&region->lock);
    return hw_object_retire(&region->object);
}

/* A peer's write to a page that is mapped read-only would kill this process. */
static int check_mapping(struct hw_extent *extent)
{
    const bool wanted = !(extent->flags & HAUL_REGION_READ_ONLY);
    bool writable = wanted;
    int status = hw_mapping_check(extent->address, extent->length, &writable);

    if (!status && writable != wanted) {
        hw_log(HAUL_LOG_INFO,
               "the region at %#" PRIx64 " is read-only, since a page of it is mapped so",
               extent->address);
        extent->flags |= HAUL_REGION_READ_ONLY;
    }
    return status;
}

static int describe_memory(const struct haul_region_params *params, struct hw_extent *extent,
                           struct hw_gpu_location *location)
{
    static const char *const kinds[] = {"", "host", "CUDA"};
    uint64_t address = (uintptr_t)params->address;

    if (!address || !params->length)
        return hw_fail(HAUL_EINVAL, "the region's %s", address ? "length is 0" : "address is NULL");
    if (params->length > UINT64_MAX - address)
        return hw_fail(HAUL_ERANGE, "the region %#" PRIx64 "+%" PRIu64 " wraps around", address,
                       params->length);
    if (params->memory > HAUL_MEMORY_CUDA)
        return hw_fail(HAUL_EINVAL, "unknown memory type %u", params->memory);

    int status = hw_gpu_locate(address, params->length, location);

    if (status)
        return status;
    *extent =
        (struct hw_extent){.address = address,
                           .length = params->length,
                           .memory = location->device < 0 ? HAUL_MEMORY_HOST : HAUL_MEMORY_CUDA,
                           .flags = params->flags | (location->pinned ? HAUL_REGION_PINNED : 0),
                           .device = location->device};
    if (params->memory && params->memory != extent->memory)
        return hw_fail(HAUL_EINVAL, "%#" PRIx64 " is not %s memory", address,
                       kinds[params->memory]);
    return location->device < 0 ? check_mapping(extent) : HAUL_OK;
}

/* Gives the region its id and puts it in the table, with the agent's register lock. */
static int add_to_table(struct hw_agent *agent, struct hw_region *region)
{
    struct hw_region_ref *twin =
        region->name[0] ? hw_region_table_by_name(&agent->regions, region->name) : NULL;
    int status = hw_agent_check_open(agent);

    hw_region_ref_put(twin);
    if (!status && twin)
        status = hw_fail(HAUL_EINVAL, "a region named \"%s\" is published already", region->name);
    if (status)
        return status;
    region->ref.extent.id = ++agent->last_region_id;
    for (int i = 0; i < HW_ENGINES; i++) {
        void *mem;

        if (hw_engine_list[i]->eager && agent->engines[i].open)
            hw_region_mem(region, i, true, &mem);
    }
    return hw_region_table_add(&agent->regions, &region->ref);
}

static int new_region(struct hw_agent *agent, const struct hw_extent *extent,
                      const struct haul_region_params *params, struct hw_region **out)
{
    const char *name = params->name ? params->name : "";
    size_t size = strlen(name) + 1;
    struct hw_region *region = calloc(1, sizeof(*region) + size + params->metadata_length);

    if (!region)
        return hw_no_memory("a region");
    memcpy(region->name, name, size);
    if (params->metadata_length)
        memcpy(region->name + size, params->metadata, params->metadata_length);
    region->ref = (struct hw_region_ref){*extent,
                                         1,
                                         region->name,
                                         free_region,
                                         region->name + size,
                                         (uint32_t)params->metadata_length};
    region->agent = agent;
    pthread_mutex_init(&region->lock, NULL);

    int status = hw_object_publish(&region->object, HW_REGION, &agent->object, drop_handle);

    if (status) {
        free(region);
        return status;
    }
    hw_object_hold(&agent->object);
    if (extent->memory == HAUL_MEMORY_HOST)
        region->arena = hw_arena_hold(extent->address, extent->length);
    if (region->arena && region->arena->fd >= 0)
        region->ref.extent.flags |= HAUL_REGION_SHARED;
    *out = region;
    return HAUL_OK;
}

static int check_metadata(const struct haul_region_params *params)
{
    if (params->metadata_length > HAUL_MAX_METADATA)
        return hw_fail(HAUL_ELIMIT, "%zu bytes of metadata are past the limit of %u",
                       params->metadata_length, HAUL_MAX_METADATA);
    if (params->metadata_length && !params->metadata)
        return hw_fail(HAUL_EINVAL, "the metadata is NULL, but its length is %zu",
                       params->metadata_length);
    return HAUL_OK;
}

int hw_region_register(struct hw_agent *agent, const struct haul_region_params *params,
                       haul_region_t *handle)
{
    struct hw_extent extent;
    struct hw_gpu_location location;
    struct hw_region *region = NULL;
    int status = params->name ? hw_check_name("region", params->name) : HAUL_OK;

    if (!status)
        status = check_metadata(params);
    if (!status)
        status = describe_memory(params, &extent, &location);
    if (status)
        return status;

    pthread_mutex_lock(&agent->register_lock);
    status = new_region(agent, &extent, params, &region);
    if (!status) {
        region->movable = location.movable;
        status = add_to_table(agent, region);
        if (status)
            retire(region);
    }
    pthread_mutex_unlock(&agent->register_lock);

    if (!status) {
        hw_publish_region(agent, region);
        *handle = region->object.handle;
    }
    if (region)
        hw_object_put(&region->object);
    return status;
}

int hw_region_register_hidden(struct hw_agent *agent, void *address, uint64_t length,
                              struct hw_region **region)
{
    struct haul_region_params params = {.address = address, .length = length};
    struct hw_extent extent;
    struct hw_gpu_location location;
    int status = describe_memory(&params, &extent, &location);

    if (status)
        return status;
    pthread_mutex_lock(&agent->register_lock);
    extent.id = ++agent->last_region_id;
    status = new_region(agent, &extent, &params, region);
    pthread_mutex_unlock(&agent->register_lock);
    return status;
}

int hw_region_deregister(struct hw_region *region)
{
    withdraw(region);

    int status = hw_revoke_region(region);

    if (status)
        return status;
    if (!retire(region))
        return hw_fail(HAUL_ESTALE, "the region handle is stale");
    region->agent->deregistering--;
    return HAUL_OK;
}

int hw_region_suspend(struct hw_region *region)
{
    pthread_mutex_lock(&region->lock);
    bool revoked = region->revoked;

    region->suspending++;
    if (!revoked)
        hw_region_pause(region, HW_SUSPENDED, true);
    pthread_mutex_unlock(&region->lock);

    int status = revoked ? hw_fail(HAUL_ESTATE, "the region is being deregistered")
                         : hw_revoke_region(region);

    pthread_mutex_lock(&region->lock);
    if (!status && !region->revoked)
        hw_region_unregister(region);
    region->half_suspended = status;
    region->suspending--;
    pthread_mutex_unlock(&region->lock);
    return status;
}

static int check_same_kind(const struct hw_region *region)
{
    const struct hw_extent *old = &region->ref.extent;
    struct haul_region_params params = {.flags = old->flags & HAUL_REGION_READ_ONLY,
                                        .address = hw_pointer(old->address),
                                        .length = old->length};
    struct hw_extent now;
    struct hw_gpu_location location;
    int status = describe_memory(&params, &now, &location);

    if (status || (now.device == old->device && location.movable == region->movable &&
                   !(old->flags & ~now.flags & HAUL_REGION_PINNED) &&
                   !(now.flags & ~old->flags & HAUL_REGION_READ_ONLY)))
        return status;
    return hw_fail(HAUL_ERANGE, "the memory at %#" PRIx64 " is not of the kind that was registered",
                   old->address);
}

int hw_region_resume(struct hw_region *region)
{
    if (!(region->pauses & 1u << HW_SUSPENDED))
        return HAUL_OK;

    int status = check_same_kind(region);

    if (status)
        return hw_fail(status, "cannot resume the region: %s", hw_error());
    pthread_mutex_lock(&region->lock);
    if (region->suspending || region->half_suspended)
        status = hw_fail(HAUL_ESTATE, "region_suspend() has not succeeded yet");
    else
        hw_region_pause(region, HW_SUSPENDED, false);
    pthread_mutex_unlock(&region->lock);
    return status;
}

void hw_regions_retire(struct hw_agent *agent)
{
    struct hw_object *object = NULL;

    pthread_mutex_lock(&agent->register_lock);
    while ((object = hw_object_next(&agent->object, HW_REGION, object))) {
        struct hw_region *region = (struct hw_region *)object;

        region->revoked = true;
        retire(region);
    }
    pthread_mutex_unlock(&agent->register_lock);
}
