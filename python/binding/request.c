/* Prepares a request that is given as indices into two descriptor lists. */
#include <stdlib.h>

#include "python/binding/indices.h"

/* Finds the block that a side selects at `position`. `run` is tried first, and is left on it. */
static bool locate(const struct hp_selection *side, uint64_t position, const struct hp_run **run,
                   uint64_t *address)
{
    uint64_t index = hp_index_at(side->indices, position);

    if (!*run || index - (*run)->first >= (*run)->count)
        *run = hp_run_of(side, index);
    if (*run)
        *address = (*run)->address + (index - (*run)->first) * (*run)->stride;
    return *run;
}

static enum hp_fault fill_list(struct hp_request *request, struct haul_block *blocks)
{
    const struct hp_run *local = NULL;
    const struct hp_run *remote = NULL;

    for (uint64_t i = 0; i < request->count; i++) {
        request->position = i;
        if (!locate(&request->sides[0], i, &local, &blocks[i].local))
            return HP_BAD_LOCAL;
        if (!locate(&request->sides[1], i, &remote, &blocks[i].remote))
            return HP_BAD_REMOTE;
        if (local->length != remote->length)
            return HP_UNEQUAL_LENGTHS;
        blocks[i].length = local->length;
        request->bytes += local->length;
    }
    return HP_NO_FAULT;
}

int hp_prepare_request(const struct haul_api *api, haul_peer_t peer, struct hp_request *request)
{
    struct haul_xfer_params params = {.size = sizeof(params), .op = (uint32_t)request->op};
    void *memory = NULL;
    int status;

    if (hp_prepare_paged(api, peer, request, &status))
        return status;
    if (request->count) {
        params.blocks = memory = malloc(request->count * sizeof(struct haul_block));
        params.block_count = request->count;
        request->fault = memory ? fill_list(request, memory) : HP_NO_MEMORY;
    }
    status = request->fault ? HAUL_EINVAL : api->xfer_prepare(peer, &params, &request->xfer);
    free(memory);
    return status;
}
