/* The engine's registered regions: which rails have each, and which of those are near it. */
#include "verbs_backend/memory/mem.h"

#include <inttypes.h>
#include <stdlib.h>

#include "plugin/gpu/gpu.h"
#include "plugin/topo/numa.h"

#define NODE_SAMPLES 3

/* Memory that is spread over several nodes is near to all. */
static int node_of(const struct hw_extent *region)
{
    int node = hw_numa_node_of(hw_pointer(region->address));

    for (unsigned i = 1; i <= NODE_SAMPLES && node >= 0; i++)
        if (hw_numa_node_of(hw_pointer(region->address + (region->length - 1) / i)) != node)
            return -1;
    return node;
}

static struct hw_place place_of(const struct hv_mem *mem)
{
    struct hw_place place = {.node = -1};
    char pci[16];

    if (mem->engine->rail_count > 1 && mem->extent.device < 0)
        place.node = node_of(&mem->extent);
    if (mem->extent.device >= 0 && !hw_gpu_pci_address(mem->extent.device, pci))
        hw_topo_find_pci(mem->engine->sysfs, pci, &place);
    return place;
}

/* With the engine's lock. */
static void report_if_far(const struct hv_mem *mem, const struct hw_place *place)
{
    struct hv_engine *engine = mem->engine;
    int gpu = mem->extent.device;

    if (gpu < 0 || gpu >= 64 || !mem->keys.near || engine->far_gpus >> gpu & 1)
        return;

    const struct hv_rail *rail = engine->rails[__builtin_ctz(mem->keys.near)];

    if (!hw_topo_is_far(place, &rail->place))
        return;
    engine->far_gpus |= UINT64_C(1) << gpu;
    hw_log(HAUL_LOG_WARN,
           "verbs: GPU %d is far from %s, its nearest rail: %s; GPUDirect may be slow", gpu,
           rail->name, hw_topo_distance_text(hw_topo_distance(place, &rail->place)));
}

static unsigned flags_of(const struct hv_mem *mem)
{
    const struct hv_engine *engine = mem->engine;
    unsigned flags = HV_KEY_ATOMIC | HV_KEY_ATOMIC_GLOBAL;
    int device = mem->extent.device;

    /* Inactive rails count too, since they may become live. */
    for (unsigned i = 0; i < engine->rail_count; i++) {
        if (engine->rails[i]->device.atomic_cap == IBV_ATOMIC_NONE)
            flags = 0;
        if (engine->rails[i]->device.atomic_cap != IBV_ATOMIC_GLOB || device >= 0)
            flags &= ~HV_KEY_ATOMIC_GLOBAL;
    }
    return device >= 0 && hw_gpu_rdma_needs_flush(device) ? HV_KEY_NEEDS_FLUSH : flags;
}

/*
 * Registers the region with the live rails and adds it to the engine's list. It succeeds if any
 * rail takes it. The caller holds the engine's `device_lock`.
 */
static int pin_and_list(struct hv_mem *mem)
{
    struct hv_engine *engine = mem->engine;
    struct hw_place place = place_of(mem);
    uint32_t live = hv_rails_live(engine);

    if (!hv_pin(mem, live, hv_rails_near(engine, &place, live))) {
        if (!mem->keys.rails)
            return mem->extent.device < 0 ? HAUL_ERESOURCE : HAUL_ENOPATH;
        engine->has_partial = true;
        hw_log(HAUL_LOG_INFO, "verbs: only some rails have the region at %#" PRIx64 ": %s",
               mem->extent.address, hw_error());
    }
    /* Pages that had never been touched have a node now. */
    if (mem->extent.device < 0)
        place = place_of(mem);
    mem->keys.near = hv_rails_near(engine, &place, mem->keys.rails);
    mem->keys.flags |= flags_of(mem);

    uint64_t weight = mem->extent.device < 0 ? mem->extent.length : UINT64_MAX;

    pthread_mutex_lock(&engine->lock);
    LIST_INSERT_HEAD(&engine->mems, mem, in_engine);
    report_if_far(mem, &place);
    /* The engine's own buffers have no id, and say nothing about what will move. */
    if (mem->extent.id && weight >= engine->preferred_weight) {
        engine->preferred_rails = mem->keys.near;
        engine->preferred_weight = weight;
    }
    pthread_mutex_unlock(&engine->lock);
    return HAUL_OK;
}

int hv_mem_register(struct hv_engine *engine, const struct hw_extent *region, struct hv_mem **out)
{
    struct hv_keys keys = {.rail_count = engine->rail_count,
                           .flags = region->device >= 0 ? HV_KEY_ON_GPU : 0};
    unsigned shift =
        region->length > engine->max_mr ? 63 - __builtin_clzll(engine->max_mr) : HV_WHOLE;

    if (region->device >= 0 && hw_gpu_rdma_check(region->device))
        return HAUL_ENOPATH;
    if (!hv_keys_split(&keys, region->address, region->length, shift))
        return hw_fail(HAUL_ELIMIT, "the region is more than %d pieces of %" PRIu64 " bytes",
                       HV_MAX_PIECES, UINT64_C(1) << shift);

    size_t count = hv_keys_count(&keys);
    struct hv_mem *mem = calloc(1, sizeof(*mem) + count * (sizeof(void *) + 2 * sizeof(uint32_t)));

    if (!mem)
        return hw_no_memory("a region's keys");
    mem->engine = engine;
    mem->extent = *region;
    mem->keys = keys;
    mem->mrs = (struct ibv_mr **)(mem + 1);
    mem->keys.table = (uint32_t *)(mem->mrs + count);
    mem->rkeys = (_Atomic uint32_t *)(mem->keys.table + count);
    pthread_rwlock_rdlock(&engine->device_lock);

    int status = pin_and_list(mem);

    pthread_rwlock_unlock(&engine->device_lock);
    if (status)
        free(mem);
    else
        *out = mem;
    return status;
}

void hv_mem_deregister(struct hv_mem *mem)
{
    struct hv_engine *engine = mem->engine;

    pthread_rwlock_rdlock(&engine->device_lock);
    pthread_mutex_lock(&engine->lock);
    LIST_REMOVE(mem, in_engine);
    pthread_mutex_unlock(&engine->lock);
    for (unsigned i = 0; i < mem->keys.rail_count; i++)
        hv_unpin(mem, i);
    pthread_rwlock_unlock(&engine->device_lock);
    free(mem->fault);
    free(mem);
}

void hv_mem_disable(struct hv_mem *mem, const char *reason)
{
    char *copy = strdup(reason);
    char *none = NULL;

    mem->engine->has_partial = true;
    if (atomic_compare_exchange_strong(&mem->fault, &none, copy))
        hw_log(HAUL_LOG_WARN, "verbs: %s", reason);
    else
        free(copy);
}

void hv_mems_unpin_rail(struct hv_rail *rail)
{
    struct hv_mem *mem;

    LIST_FOREACH(mem, &rail->engine->mems, in_engine) {
        struct hw_place place = place_of(mem);

        hv_unpin(mem, rail->index);
        mem->keys.near = hv_rails_near(rail->engine, &place, mem->keys.rails);
    }
}

void hv_mems_pin_rail(struct hv_rail *rail)
{
    struct hv_mem *mem;

    LIST_FOREACH(mem, &rail->engine->mems, in_engine) {
        struct hw_place place = place_of(mem);

        if (!hv_pin(mem, 1u << rail->index, 0))
            rail->engine->has_partial = true;
        mem->keys.near = hv_rails_near(rail->engine, &place, mem->keys.rails);
    }
}
