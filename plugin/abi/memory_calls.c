/* The table's calls on memory, regions and blobs. */
#include "plugin/abi/calls.h"
#include "plugin/core/entry/register.h"
#include "plugin/core/entry/report.h"
#include "plugin/core/entry/revoke.h"
#include "plugin/topo/numa.h"

int hw_call_mem_alloc(uint64_t length, int numa_node, void **address)
{
    const struct hw_arena *arena;

    if (!address)
        return hw_missing("address");
    if (!length)
        return hw_fail(HAUL_EINVAL, "the length is 0");
    if (numa_node < -1)
        return hw_fail(HAUL_EINVAL, "there is no NUMA node %d", numa_node);

    int status = hw_arena_alloc(length, &arena);

    if (status)
        return status;
    if (numa_node >= 0)
        status = hw_numa_place(arena->address, arena->length, numa_node);
    if (status)
        hw_arena_free(arena->address);
    else
        *address = arena->address;
    return status;
}

int hw_call_mem_free(void *address)
{
    return hw_arena_free(address);
}

int hw_call_region_register(haul_agent_t handle, const struct haul_region_params *given,
                            haul_region_t *region)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);
    struct haul_region_params params;

    if (!agent)
        return HAUL_ESTALE;
    if (!given || !region)
        return hw_done(agent, hw_missing(given ? "region" : "params"));

    int status =
        hw_read_params(&params, sizeof(params), given,
                       HAUL_REGION_READ_ONLY | HAUL_REGION_PUBLISHED, "haul_region_params");

    if (!status && params.reserved)
        status = hw_fail(HAUL_EINVAL, "the reserved field of struct haul_region_params is not 0");
    return hw_done(agent, status ? status : hw_region_register(agent, &params, region));
}

int hw_call_region_deregister(haul_region_t handle)
{
    struct hw_region *region = hw_object_get(handle, HW_REGION);

    return hw_done(region, region ? hw_region_deregister(region) : HAUL_ESTALE);
}

int hw_call_region_suspend(haul_region_t handle)
{
    struct hw_region *region = hw_object_get(handle, HW_REGION);

    return hw_done(region, region ? hw_region_suspend(region) : HAUL_ESTALE);
}

int hw_call_region_resume(haul_region_t handle)
{
    struct hw_region *region = hw_object_get(handle, HW_REGION);

    return hw_done(region, region ? hw_region_resume(region) : HAUL_ESTALE);
}

int hw_call_region_info(haul_region_t handle, struct haul_region_info *info)
{
    struct hw_region *region = hw_object_get(handle, HW_REGION);
    int status = region ? hw_clear_info(info, sizeof(*info), "haul_region_info") : HAUL_ESTALE;

    if (!status) {
        struct haul_region_info ours = {0};

        hw_region_ref_describe(&region->ref, &ours);
        hw_give_info(info, &ours, sizeof(ours));
    }
    return hw_done(region, status);
}

/* Adds a region to a blob's list, and takes over the caller's reference even if it fails. */
static int append(struct hw_array *refs, struct hw_region_ref *ref)
{
    struct hw_region_ref **slot = hw_array_insert(refs, refs->count, sizeof(void *));

    if (!slot) {
        hw_region_ref_put(ref);
        return hw_no_memory("a blob");
    }
    *slot = ref;
    return HAUL_OK;
}

static int list_all(struct hw_agent *agent, struct hw_array *refs)
{
    struct hw_region_ref *ref;
    int status = HAUL_OK;

    for (uint64_t id = 0; !status && (ref = hw_region_table_after(&agent->regions, id));) {
        id = ref->extent.id;
        status = append(refs, ref);
    }
    return status;
}

static int list_one(struct hw_agent *agent, haul_region_t handle, struct hw_array *refs)
{
    struct hw_region *region = hw_object_get(handle, HW_REGION);

    if (!region)
        return HAUL_ESTALE;
    if (region->agent != agent)
        return hw_done(region, hw_fail(HAUL_EINVAL, "it belongs to another agent"));
    return hw_done(region, append(refs, hw_region_ref_hold(&region->ref)));
}

static int list(struct hw_agent *agent, const struct haul_blob_params *params,
                struct hw_array *refs)
{
    if (params->flags & HAUL_BLOB_RANGES && !(params->flags & HAUL_BLOB_SELECT))
        return hw_fail(HAUL_EINVAL, "HAUL_BLOB_RANGES needs HAUL_BLOB_SELECT");
    if (!(params->flags & HAUL_BLOB_SELECT))
        return params->region_count
                   ? hw_fail(HAUL_EINVAL, "regions are given, but HAUL_BLOB_SELECT is not set")
                   : list_all(agent, refs);
    if (params->region_count > HAUL_MAX_REGIONS)
        return hw_fail(HAUL_ELIMIT, "%zu regions are past the limit of %u", params->region_count,
                       HAUL_MAX_REGIONS);
    if (params->region_count && !params->regions)
        return hw_missing("regions");
    for (size_t i = 0; i < params->region_count; i++) {
        int status = list_one(agent, params->regions[i], refs);

        if (status)
            return hw_fail(status, "region %zu: %s", i, hw_error());
    }
    return HAUL_OK;
}

int hw_call_blob_export(haul_agent_t handle, const struct haul_blob_params *given, void *buffer,
                        size_t *length)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);
    struct haul_blob_params params;
    struct hw_array refs = {0};

    if (!agent)
        return HAUL_ESTALE;

    int status = length ? hw_read_params(&params, sizeof(params), given,
                                         HAUL_BLOB_SELECT | HAUL_BLOB_BRIEF | HAUL_BLOB_RANGES,
                                         "haul_blob_params")
                        : hw_missing("length");

    if (!status)
        status = list(agent, &params, &refs);
    if (!status)
        status = hw_agent_write_blob(agent, params.flags, refs.items, (uint32_t)refs.count, buffer,
                                     length);
    for (size_t i = 0; i < refs.count; i++)
        hw_region_ref_put(((struct hw_region_ref **)refs.items)[i]);
    hw_array_free(&refs);
    return hw_done(agent, status);
}

int hw_call_blob_describe(const void *blob, size_t length, haul_fact_fn fn, void *arg)
{
    if (!blob || !fn)
        return hw_missing(blob ? "fn" : "blob");
    return hw_describe_blob(blob, length, &(struct hw_facts){fn, arg});
}

int hw_call_blobs_revoke(haul_agent_t handle)
{
    struct hw_agent *agent = hw_object_get(handle, HW_AGENT);

    return hw_done(agent, agent ? hw_revoke_blobs(agent) : HAUL_ESTALE);
}
