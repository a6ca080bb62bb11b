/* Leases that come and go under their users. A room holds only its lease's byte, or else 0. */
#include "test/faults/chaos/chaos.h"

static int byte_of(uint64_t lease)
{
    return 1 + (int)(lease % 255);
}

static void refill(struct actor *actor, uint64_t lease)
{
    CHECK_THAT(holds_only(actor->room, SCRATCH_SIZE, actor->lease ? byte_of(actor->lease) : 0),
               "a write landed after its lease had ended");
    fill_lent(actor->room, lease ? byte_of(lease) : 0);
    actor->lease = lease;
}

/* Ends the lease, which may have expired, and mostly opens the next at once. */
void act_turn_lease(struct actor *actor, unsigned member)
{
    struct haul_lease_params params = {
        sizeof(params), .id = pick(actor, 4) ? ++shm->serial : 0,
        .duration_us = pick(actor, 2) ? HAUL_FOREVER : 1 + (int64_t)pick(actor, 50 * MS)};

    if (actor->lease)
        CHECK_OK(haul->lease_revoke(actor->agent, actor->lease, t_timeout()));
    refill(actor, params.id);
    if (!params.id)
        return;
    CHECK_OK(haul->lease_open(actor->agent, &params, NULL));
    shm->members[actor->member].leases[actor->thread] = params.id;
}

void act_use_lease(struct actor *actor, unsigned member)
{
    const struct model *model = &actor->models[member];
    uint64_t thread = pick(actor, THREADS), lease = shm->members[member].leases[thread];
    uint32_t op = pick(actor, 2) ? HAUL_WRITE : HAUL_READ;
    uint32_t flags = pick(actor, 2) ? HAUL_XFER_ONE_SIDED : 0;
    struct haul_block block = {(uintptr_t)actor->buffer,
                               model->advert.address + offsetof(struct pool, rooms) +
                                   thread * SCRATCH_SIZE + actor->slot * STRIPE_SIZE,
                               STRIPE_SIZE};
    struct haul_xfer_params params = {sizeof(params), flags, op, 0, &block, 1};
    haul_xfer_t xfer;
    int status = HAUL_OK;

    if (!lease || !went_well(actor, member, haul->xfer_prepare(model->peer, &params, &xfer)))
        return;
    for (uint64_t posts = 1 + pick(actor, 4); posts && !status; posts--) {
        memset(actor->buffer, op == HAUL_WRITE ? byte_of(lease) : 0, STRIPE_SIZE);
        status = t_run(xfer, T_POST(.lease = lease));
        CHECK_THAT(status || holds_only(actor->buffer, STRIPE_SIZE, byte_of(lease)),
                   "a read brought bytes from after its lease had ended");
        shm->tallies[LEASES] += !status;
    }
    if (status == HAUL_EREVOKED && strstr(haul->last_error(), "lease"))
        shm->tallies[REVOKED]++;
    else if (!flags || status != HAUL_ENOPATH)
        went_well(actor, member, status);
    release(xfer);
}
