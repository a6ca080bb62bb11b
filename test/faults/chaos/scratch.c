/*
 * Regions that come and go under their users. While registered, one holds only the byte REGISTERED,
 * and afterwards only DEREGISTERED.
 */
#include "test/faults/chaos/chaos.h"

#define REGISTERED 0x5a
#define DEREGISTERED 0xc3

static void free_retired(struct actor *actor)
{
    if (!actor->retired)
        return;
    CHECK_THAT(holds_only(actor->retired, SCRATCH_SIZE, DEREGISTERED),
               "a write landed after deregister");
    memory_put(actor->shared, actor->retired, SCRATCH_SIZE);
    actor->retired = NULL;
}

static void retire(struct actor *actor)
{
    int status;

    free_retired(actor);
    if (!actor->scratch)
        return;
    CHECK_SOON((status = haul->region_deregister(actor->scratch_region)) != HAUL_EBUSY);
    CHECK_OK(status);
    CHECK(holds_only(actor->scratch, SCRATCH_SIZE, REGISTERED));
    actor->retired = fill_lent(actor->scratch, DEREGISTERED);
}

void scratch_end(struct actor *actor)
{
    retire(actor);
    free_retired(actor);
}

void act_replace_scratch(struct actor *actor, unsigned member)
{
    retire(actor);
    actor->scratch = fill_lent(memory_get(actor->shared, SCRATCH_SIZE), REGISTERED);
    actor->scratch_region = memory_register(actor->agent, actor->scratch, SCRATCH_SIZE);
    notice_post(&shm->members[actor->member].scratch[actor->thread], actor->agent,
                actor->scratch_region, actor->life, actor->scratch);
    shm->tallies[REGISTRATIONS]++;
}

static int use_stripe(struct actor *actor, haul_peer_t peer, uint64_t address)
{
    uint32_t op = pick(actor, 2) ? HAUL_WRITE : HAUL_READ;
    uint32_t flags = pick(actor, 2) ? HAUL_XFER_ONE_SIDED : 0;
    struct haul_block block = {(uintptr_t)actor->buffer, address, STRIPE_SIZE};
    struct haul_xfer_params params = {sizeof(params), flags, op, 0, &block, 1};
    haul_xfer_t xfer;
    int status = haul->xfer_prepare(peer, &params, &xfer);

    if (status)
        return status;
    for (uint64_t posts = 1 + pick(actor, 4); posts && !status; posts--) {
        memset(actor->buffer, op == HAUL_WRITE ? REGISTERED : 0, STRIPE_SIZE);
        status = t_run(xfer, NULL);
        CHECK(status || holds_only(actor->buffer, STRIPE_SIZE, REGISTERED));
    }
    release(xfer);
    return flags && status == HAUL_ENOPATH ? HAUL_OK : status;
}

void act_use_scratch(struct actor *actor, unsigned member)
{
    const struct notice *notice = &shm->members[member].scratch[pick(actor, THREADS)];
    const struct model *model = &actor->models[member];
    struct advert advert;
    haul_peer_t peer;

    if (!notice_read(notice, &advert) || advert.life != model->advert.life)
        return;
    CHECK_OK(haul->peer_load(actor->agent, advert.blob, advert.length, &peer));
    if (peer != model->peer) {
        CHECK(is_gone(actor, member));
        CHECK_SOON(haul->peer_remove(peer) != HAUL_EBUSY);
        return;
    }

    int status = use_stripe(actor, peer, advert.address + actor->slot * STRIPE_SIZE);

    /* Another thread may have unloaded the same blob. */
    if (status == HAUL_EREVOKED)
        shm->tallies[REVOKED]++;
    else if (status != HAUL_ERANGE)
        went_well(actor, member, status);
    went_well(actor, member, haul->peer_unload(peer, advert.blob, advert.length));
}
