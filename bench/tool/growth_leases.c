/* The growth case with many leases that wait for their holder. Only the owner's CPU time counts. */
#include <stdlib.h>
#include <unistd.h>

#include "bench/tool/growth.h"

#define AT_ONCE 256

/* Too long for the post itself to copy, so an agent that makes no progress stays in mid-copy. */
static const struct shape long_block = {1, 256 * 1024};

/* Writes a byte under each lease, so that the holder has a grant for it. */
static void use_leases(const struct end *end, haul_peer_t owner, struct haul_block block,
                       uint64_t count)
{
    haul_xfer_t xfers[AT_ONCE];

    block.length = 1;
    for (size_t i = 0; i < AT_ONCE; i++)
        xfers[i] = prepare_write(owner, &block, 1);
    for (uint64_t used = 0; used < count; used += AT_ONCE) {
        for (uint64_t i = 0; i < AT_ONCE && used + i < count; i++) {
            const struct haul_post_params post = {sizeof(post), .lease = used + i + 1};

            must(haul->xfer_post(xfers[i], &post), "post under a lease");
        }
        for (uint64_t i = 0; i < AT_ONCE && used + i < count; i++)
            await_xfer(end, xfers[i]);
    }
}

static void progress_until_word(const struct end *end, haul_agent_t agent)
{
    for (; !control_has_input(end->control); usleep(POLL_INTERVAL_US))
        must(haul->agent_progress(agent), "make progress");
    control_get(end->control);
}

void play_holder(const struct end *end, uint64_t leases)
{
    struct slots slots = slots_open(trial_agent(end, 0, false), MEMORY_HOST, long_block, true);
    size_t length;
    void *blob = control_get_bytes(end->control, &length);
    struct haul_block block = {(uintptr_t)slots.pool.base, control_get(end->control),
                               long_block.bytes};
    haul_peer_t owner;

    slots_register_whole(&slots);
    must(haul->peer_load(slots.agent, blob, length, &owner), "load the owner's blob");
    free(blob);
    use_leases(end, owner, block, leases);

    haul_xfer_t whole = prepare_write(owner, &block, 1);

    must(haul->xfer_post(whole, NULL), "post the transfer");
    control_put(end->control, 0);
    control_get(end->control);
    await_xfer(end, whole);
    control_put(end->control, 0);
    progress_until_word(end, slots.agent);
    slots_close(&slots);
    control_put(end->control, 0);
}

/* Returns how many are busy. A staged path leaves none so. */
static uint64_t revoke_all(haul_agent_t agent, uint64_t count)
{
    uint64_t busy = 0;

    for (uint64_t id = 1; id <= count; id++) {
        int status = haul->lease_revoke(agent, id, 0);

        if (status == HAUL_EBUSY)
            busy++;
        else
            must(status, "revoke a lease");
    }
    return busy;
}

static void await_ends(const struct end *end, haul_agent_t agent, uint64_t count)
{
    while (count) {
        const struct haul_event *event;

        if (must(haul->event_next(agent, 100000, &event), "take an event")) {
            control_check(end->control);
            continue;
        }
        count -= event->type == HAUL_EVENT_LEASE_ENDED;
        haul->event_free(event);
    }
}

void trial_busy_leases(struct trial *trial)
{
    const struct end *end = trial->ends;
    const uint64_t count = trial->shape.blocks;
    /* A progress thread would hide a slow pass, by making fewer of them. */
    struct slots slots = slots_open(trial_agent(end, 0, false), flags.memory, long_block, false);

    require_leases();
    slots_register_whole(&slots);
    for (uint64_t id = 1; id <= count; id++) {
        const struct haul_lease_params lease = {sizeof(lease), .id = id,
                                                .duration_us = HAUL_FOREVER};

        must(haul->lease_open(slots.agent, &lease, NULL), "open a lease");
    }
    order_scene(end, SCENE_HOLDER, trial->shape);
    send_blob(end->control, slots.agent, NULL);
    control_put(end->control, (uintptr_t)slots.pool.base);
    progress_until_word(end, slots.agent);

    double start = cpu_seconds();
    uint64_t busy = revoke_all(slots.agent, count);

    control_put(end->control, 0);
    await_ends(end, slots.agent, busy);
    trial->seconds = cpu_seconds() - start;
    trial->busy_leases = (double)busy;
    progress_until_word(end, slots.agent);
    control_put(end->control, 0);
    progress_until_word(end, slots.agent);
    trial->bad_bytes = slots_check(&slots);
    slots_close(&slots);
}
