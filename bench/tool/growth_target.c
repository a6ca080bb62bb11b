/* The target's part in a growth trial. */
#include <stdlib.h>
#include <unistd.h>

#include "bench/tool/growth.h"

static void play_regions(const struct end *end, struct shape shape)
{
    struct slots slots = slots_open(trial_agent(end, 0, true), flags.peer_memory, shape, false);
    enum step step;

    slots_register_each(&slots, false);
    send_blob(end->control, slots.agent, NULL);
    control_put(end->control, (uintptr_t)slots.pool.base);
    do {
        uint64_t answer = 0;

        step = control_get_bounded(end->control, STEP_CHECK);
        if (step == STEP_CLOCK)
            answer = (uint64_t)(cpu_seconds() * 1e9);
        else if (step == STEP_DEREGISTER)
            slots_deregister_each(&slots);
        else if (step == STEP_CHECK)
            answer = slots_check(&slots);
        else
            slots_close(&slots);
        control_put(end->control, answer);
    } while (step != STEP_END);
}

/* Each agent runs only until the initiator has connected: an idle peer may be paused for good. */
static void play_peers(const struct end *end, uint64_t count)
{
    haul_agent_t *agents = allocate(count, sizeof(*agents));

    for (uint64_t i = 0; i < count; i++) {
        agents[i] = trial_agent(end, 0, false);
        send_blob(end->control, agents[i], NULL);
        for (; !control_has_input(end->control); usleep(POLL_INTERVAL_US))
            must(haul->agent_progress(agents[i]), "make progress");
        control_get(end->control);
    }
    control_get(end->control);
    for (uint64_t i = 0; i < count; i++)
        agent_close(agents[i]);
    free(agents);
    control_put(end->control, 0);
}

static void visit(const struct end *end, const void *blob, size_t length, uint64_t remote,
                  uint64_t position, uint64_t bytes)
{
    const struct haul_post_params post = {.size = sizeof(post), .flags = HAUL_POST_NOTIFY};
    struct slots slot =
        slots_open(trial_agent(end, 0, false), MEMORY_HOST, (struct shape){1, bytes}, true);
    const struct haul_block block = {(uintptr_t)slot.pool.base, remote + position, bytes};
    haul_peer_t server;

    pattern(slot.pool.base, position, bytes, 0);
    slots_register_whole(&slot);
    must(haul->peer_load(slot.agent, blob, length, &server), "load the server's blob");

    haul_xfer_t xfer = prepare_write(server, &block, 1);

    must(haul->xfer_post(xfer, &post), "post the transfer");
    await_xfer(end, xfer);
    slots_close(&slot);
}

static void play_visitors(const struct end *end, struct shape shape)
{
    size_t length;
    void *blob = control_get_bytes(end->control, &length);
    uint64_t base = control_get(end->control), first = control_get(end->control);

    for (uint64_t i = first; i < first + shape.blocks; i++)
        visit(end, blob, length, base, i * shape.bytes, shape.bytes);
    free(blob);
}

void play_scene(const struct end *end, enum scene scene)
{
    struct shape shape;

    shape.blocks = control_get(end->control);
    shape.bytes = control_get(end->control);
    if (scene == SCENE_REGIONS)
        play_regions(end, shape);
    else if (scene == SCENE_PEERS)
        play_peers(end, shape.blocks);
    else if (scene == SCENE_HOLDER)
        play_holder(end, shape.blocks);
    else
        play_visitors(end, shape);
}
