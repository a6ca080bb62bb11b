/* Asks for the keys to a loaded peer's GPU memory, a few at a time. */
#include "plugin/core/initiator/premap.h"

#include "plugin/core/initiator/keys.h"
#include "plugin/core/initiator/route.h"
#include "plugin/core/state/wake.h"

/* More than a machine has GPUs. Each peer takes a descriptor, and its leaving a stall. */
#define MAX_PEERS 32
#define MAX_REGIONS_OF_A_BLOB 1024
/* A transfer may have to wait for the keys that were asked for before its own. */
#define KEYS_AT_ONCE 16
#define BYTES_AT_ONCE (16 * HW_GIB)
#define SEVERAL_GPUS (-1)

void hw_premap_add(struct hw_session *session, const struct hw_extent *region)
{
    struct hw_premap *premap = &hw_initiator_of(session)->premap;

    if (region->memory != HAUL_MEMORY_CUDA || !session->agent->config.progress_thread)
        return;
    premap->after = premap->left ? hw_min(premap->after, region->id - 1) : region->id - 1;
    premap->last = premap->left ? hw_max(premap->last, region->id) : region->id;
    premap->left = MAX_REGIONS_OF_A_BLOB;
    premap->loaded_at = hw_now();
}

void hw_premap_on_register(struct hw_agent *agent, const struct hw_extent *region)
{
    struct hw_session *session;
    int before = 0;

    if (region->memory != HAUL_MEMORY_CUDA)
        return;
    if (atomic_compare_exchange_strong(&agent->premap_gpu, &before, region->device + 1)) {
        FOR_EACH_SESSION(session, agent, HW_ALL_PEERS)
            hw_session_schedule(session);
    } else if (before != region->device + 1) {
        agent->premap_gpu = SEVERAL_GPUS;
    }
}

static bool take_a_place(struct hw_session *session)
{
    struct hw_premap *premap = &hw_initiator_of(session)->premap;

    if (!premap->has_place) {
        premap->has_place = session->agent->premap_peers++ < MAX_PEERS;
        session->agent->premap_peers -= !premap->has_place;
    }
    return premap->has_place;
}

static void ask_some(struct hw_initiator *initiator, struct hw_lane_queue *lane_queue)
{
    struct hw_premap *premap = &initiator->premap;
    uint64_t bytes = 0;

    for (unsigned keys = 0; premap->left && keys < KEYS_AT_ONCE && bytes < BYTES_AT_ONCE;) {
        struct hw_region_ref *ref = hw_region_table_after(&initiator->regions, premap->after);

        premap->left = ref && ref->extent.id < premap->last ? premap->left - 1 : 0;
        premap->after = ref ? ref->extent.id : 0;
        if (ref && ref->extent.id <= premap->last && ref->extent.memory == HAUL_MEMORY_CUDA &&
            hw_keys_ask_early(lane_queue, &ref->extent)) {
            premap->awaited = ref->extent.id;
            bytes += ref->extent.length;
            keys++;
        }
        hw_region_ref_put(ref);
    }
}

bool hw_premap_step(struct hw_session *session)
{
    struct hw_initiator *initiator = hw_initiator_of(session);
    struct hw_premap *premap = &initiator->premap;
    struct hw_lane_queue *lane_queue = NULL;
    int gpu = session->agent->premap_gpu;
    int status = HAUL_ENOPATH;

    HW_ASSERT_LOCKED(session);
    if (!gpu || session->link.state != NT_UP || session->leaving)
        return false;
    if (gpu != SEVERAL_GPUS && nt_link_is_local(&session->link) && take_a_place(session))
        status = hw_route_between_gpus(session, gpu - 1, premap->loaded_at, &lane_queue);
    if (status < 0)
        premap->left = 0;
    if (status || hw_keys_is_pending(lane_queue, premap->awaited))
        return false;
    ask_some(initiator, lane_queue);
    return true;
}

void hw_premap_stop(struct hw_session *session)
{
    struct hw_premap *premap = &hw_initiator_of(session)->premap;

    session->agent->premap_peers -= premap->has_place;
    *premap = (struct hw_premap){0};
}
