/* Registers, suspends and deregisters the agent's memory. */
#include "plugin/core/entry/register.h"

#include <inttypes.h>

#include "plugin/base/error.h"
#include "plugin/base/mapping.h"
#include "plugin/core/initiator/premap.h"
#include "plugin/core/progress/revocation.h"
#include "plugin/core/target/publish.h"
#include "plugin/gpu/gpu.h"

static void free_region(struct hw_region_ref *ref)
{
    free(hw_region_of(&ref->extent));
}

static void drop_handle(struct hw_object *object)
{
    struct hw_region *region = (struct hw_region *)object;
    struct hw_agent *agent = region->agent;

    hw_region_ref_put(&region->ref);
    hw_object_put(&agent->object);
}

/* Ends a region that no transfer can be using, and retires its handle. */
static void retire_unused(struct hw_region *region)
{
    pthread_mutex_lock(&region->lock);
    hw_region_set_state(region, HW_REGION_DEREGISTERED);
    pthread_mutex_unlock(&region->lock);
    hw_object_retire(&region->object);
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
    region->revocation.region = region;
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
            retire_unused(region);
    }
    pthread_mutex_unlock(&agent->register_lock);

    if (!status) {
        hw_publish_region(agent, region);
        hw_premap_on_register(agent, &extent);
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

/* Closes the region unless it is in `state` or a later one, and waits for its revocation. */
static int revoke_region(struct hw_region *region, enum hw_region_state state)
{
    struct hw_revocation revocation = {HW_REVOCATION_REGION, .region = region};

    pthread_mutex_lock(&region->lock);
    if (region->state < state)
        hw_region_set_state(region, state);
    pthread_mutex_unlock(&region->lock);
    return hw_revocation_wait(region->agent, &revocation, region->agent->config.busy_ns);
}

int hw_region_deregister(struct hw_region *region)
{
    int status = revoke_region(region, HW_REGION_DEREGISTERING);

    if (!status && !hw_object_retire(&region->object))
        return hw_fail(HAUL_ESTALE, "the region handle is stale");
    return status;
}

int hw_region_suspend(struct hw_region *region)
{
    if (hw_region_is_deregistered(region))
        return hw_fail(HAUL_ESTATE, "the region is being deregistered");
    return revoke_region(region, HW_REGION_SUSPENDING);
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
    if (hw_region_cause(region) != HW_SUSPENDED)
        return HAUL_OK;

    int status = check_same_kind(region);

    if (status)
        return hw_fail(status, "cannot resume the region: %s", hw_error());
    pthread_mutex_lock(&region->lock);
    if (region->state == HW_REGION_SUSPENDING)
        status = hw_fail(HAUL_ESTATE, "region_suspend() has not succeeded yet");
    else if (region->state == HW_REGION_SUSPENDED)
        hw_region_set_state(region, HW_REGION_ACTIVE);
    pthread_mutex_unlock(&region->lock);
    return status;
}

void hw_regions_retire(struct hw_agent *agent)
{
    struct hw_object *object = NULL;

    pthread_mutex_lock(&agent->register_lock);
    while ((object = hw_object_next(&agent->object, HW_REGION, object)))
        retire_unused((struct hw_region *)object);
    pthread_mutex_unlock(&agent->register_lock);
}
