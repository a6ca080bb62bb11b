/* The growth cases with many peers. Only the CPU time of the agent that has them all counts. */
#include <malloc.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "bench/tool/growth.h"

/* One pass over a few hundred peers would be too short to time. */
#define FIND_PASSES 20
/* Peers that connect before the measurement, and pay for what an agent sets up only once. */
#define EARLY_VISITORS 16
/* An agent frees a visitor's session at its next tick, which is at most 250 ms away. */
#define REST_US 400000

struct known_peer {
    void *blob;
    size_t length;
    haul_peer_t handle;
};

static void meet_peers(const struct trial *trial, haul_agent_t agent, struct known_peer *peers)
{
    const uint64_t count = trial->shape.blocks;

    for (uint64_t i = 0; i < count; i++) {
        const struct end *end = &trial->ends[i / PEERS_PER_TARGET];
        uint64_t share = count - i < PEERS_PER_TARGET ? count - i : PEERS_PER_TARGET;

        if (i % PEERS_PER_TARGET == 0)
            order_scene(end, SCENE_PEERS, (struct shape){share, 0});
        peers[i].blob = control_get_bytes(end->control, &peers[i].length);
        peers[i].handle = connect_to(agent, peers[i].blob, peers[i].length);
        control_put(end->control, 0);
    }
}

/* Loading a known peer's blob again finds the peer by its id, and does little else. */
static void find_all(haul_agent_t agent, const struct known_peer *peers, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++) {
        haul_peer_t found;

        must(haul->peer_load(agent, peers[i].blob, peers[i].length, &found), "find a peer");
        if (found != peers[i].handle)
            die("the same blob gave two handles");
    }
}

void trial_find_peer(struct trial *trial)
{
    const uint64_t count = trial->shape.blocks;
    struct known_peer *peers = allocate(count, sizeof(*peers));
    haul_agent_t agent = trial_agent(trial->ends, 0, true);

    meet_peers(trial, agent, peers);

    double start = cpu_seconds();

    for (int pass = 0; pass < FIND_PASSES; pass++)
        find_all(agent, peers, count);
    trial->seconds = cpu_seconds() - start;
    agent_close(agent);
    for (uint64_t i = 0; i < count; i++)
        free(peers[i].blob);
    free(peers);
    for (uint64_t i = 0; i < count; i += PEERS_PER_TARGET) {
        control_put(trial->ends[i / PEERS_PER_TARGET].control, 0);
        control_get(trial->ends[i / PEERS_PER_TARGET].control);
    }
}

static double heap_bytes(void)
{
#if defined(__GLIBC__) && __GLIBC_MINOR__ >= 33
    struct mallinfo2 heap = mallinfo2();

    return (double)(heap.uordblks + heap.hblkhd);
#else
    return NAN;
#endif
}

/* Returns when the visitors that write the slots from `first` on have all come and gone. */
static void serve(const struct end *end, const struct slots *slots, uint64_t first, uint64_t count)
{
    order_scene(end, SCENE_VISITORS, (struct shape){count, slots->shape.bytes});
    send_blob(end->control, slots->agent, NULL);
    control_put(end->control, (uintptr_t)slots->pool.base);
    control_put(end->control, first);
    while (count) {
        const struct haul_event *event;

        if (must(haul->event_next(slots->agent, REST_US, &event), "take an event")) {
            control_check(end->control);
            continue;
        }
        count -= event->type == HAUL_EVENT_PEER_LOST;
        haul->event_free(event);
    }
    usleep(REST_US);
}

void trial_past_peers(struct trial *trial)
{
    const uint64_t count = trial->shape.blocks;
    const struct shape shape = {EARLY_VISITORS + count, trial->shape.bytes};
    struct slots slots = slots_open(trial_agent(trial->ends, HAUL_AGENT_PEER_EVENTS, true),
                                    flags.memory, shape, false);

    slots_register_whole(&slots);
    serve(trial->ends, &slots, 0, EARLY_VISITORS);

    double heap = heap_bytes(), start = cpu_seconds();

    serve(trial->ends, &slots, EARLY_VISITORS, count);
    trial->seconds = cpu_seconds() - start;
    trial->heap_per_peer = (heap_bytes() - heap) / (double)count;
    trial->bad_bytes = slots_check(&slots);
    slots_close(&slots);
}

static void load_write_remove(struct trial *trial, haul_agent_t agent,
                              const struct known_peer *peer, const struct haul_block *block,
                              uint64_t rounds)
{
    while (rounds--) {
        haul_peer_t handle;

        must(haul->peer_load(agent, peer->blob, peer->length, &handle), "load the target's blob");

        haul_xfer_t xfer = prepare_write(handle, block, 1);

        must(haul->xfer_post(xfer, NULL), "post the transfer");
        await_xfer(trial->ends, xfer);
        must(haul->xfer_info(xfer, &trial->info), "ask for the path");
        must(haul->xfer_release(xfer), "release the transfer");
        must(haul->peer_remove(handle), "remove the peer");
    }
    usleep(REST_US);
}

void trial_peer_rounds(struct trial *trial)
{
    const struct end *end = trial->ends;
    const struct shape shape = {1, trial->shape.bytes};
    struct slots slots = slots_open(trial_agent(end, 0, true), flags.memory, shape, true);
    struct known_peer peer;

    slots_register_whole(&slots);
    order_scene(end, SCENE_REGIONS, shape);
    peer.blob = control_get_bytes(end->control, &peer.length);

    const struct haul_block block = {(uintptr_t)slots.pool.base, control_get(end->control),
                                     shape.bytes};

    load_write_remove(trial, slots.agent, &peer, &block, EARLY_VISITORS);

    double heap = heap_bytes(), start = cpu_seconds();

    load_write_remove(trial, slots.agent, &peer, &block, trial->shape.blocks);
    trial->seconds = cpu_seconds() - start;
    trial->heap_per_peer = (heap_bytes() - heap) / (double)trial->shape.blocks;
    control_put(end->control, STEP_CHECK);
    trial->bad_bytes = control_get(end->control);
    slots_close(&slots);
    control_put(end->control, STEP_END);
    control_get(end->control);
    free(peer.blob);
}
