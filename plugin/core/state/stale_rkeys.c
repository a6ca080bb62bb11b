/* Keeps the stale rkeys, in an index by the peer's id and then the region's. */
#include "plugin/core/state/stale_rkeys.h"

void hw_stale_rkeys_add(struct hw_agent *agent, uint64_t peer_id, struct hw_index *exports)
{
    struct hw_index_node *node;

    pthread_mutex_lock(&agent->peer_table.lock);
    while ((node = hw_index_at(exports, 0))) {
        hw_index_remove(exports, node);
        if (!hw_index_add(&agent->peer_table.stale_rkeys, node, peer_id, node->major))
            free(node);
    }
    pthread_mutex_unlock(&agent->peer_table.lock);
}

/* A region leaves the table before the engines let go of it, so while any does, all count. */
static bool may_be_registered(struct hw_agent *agent, uint64_t id)
{
    struct hw_region_ref *ref = hw_region_table_by_id(&agent->regions, id);
    bool found = ref;

    hw_region_ref_put(ref);
    return found || agent->deregistering;
}

/* Drops the peer's keys, all or up to the first that still works. True if one is left. */
static bool prune(struct hw_agent *agent, uint64_t peer_id, bool all)
{
    struct hw_index *stale_rkeys = &agent->peer_table.stale_rkeys;
    struct hw_index_node *node;

    pthread_mutex_lock(&agent->peer_table.lock);
    while ((node = hw_index_first_of(stale_rkeys, peer_id, 0)) &&
           (all || !may_be_registered(agent, node->minor))) {
        hw_index_remove(stale_rkeys, node);
        free(node);
    }
    pthread_mutex_unlock(&agent->peer_table.lock);
    return node;
}

bool hw_stale_rkeys_of_peer(struct hw_agent *agent, uint64_t peer_id)
{
    return prune(agent, peer_id, false);
}

void hw_stale_rkeys_forget(struct hw_agent *agent, uint64_t peer_id)
{
    prune(agent, peer_id, true);
}

bool hw_stale_rkeys_any(struct hw_agent *agent)
{
    struct hw_index_node *node;

    pthread_mutex_lock(&agent->peer_table.lock);
    while ((node = hw_index_at(&agent->peer_table.stale_rkeys, 0)) &&
           !may_be_registered(agent, node->minor)) {
        hw_index_remove(&agent->peer_table.stale_rkeys, node);
        free(node);
    }
    pthread_mutex_unlock(&agent->peer_table.lock);
    return node;
}
