/*
 * The mode growth: how the CPU time of one job grows with the number of regions, leases or peers.
 *
 * A trial runs one case at one size, on new agents at both ends, so that it inherits no table from
 * the trial before. The initiator leads it, and has a target play one of the scenes below.
 */
#ifndef BENCH_GROWTH_H
#define BENCH_GROWTH_H

#include "bench/tool/end.h"

/* The pause between two looks at something that no call waits for. */
#define POLL_INTERVAL_US 50

/* The argument of ORDER_SCENE. A count and a slot's size follow it. */
enum scene {
    SCENE_REGIONS, /* register that many slots, send the blob, and then take steps */
    SCENE_PEERS,   /* create that many agents, and keep them until the next word */
    SCENE_HOLDER,  /* use that many leases, and stop in mid-copy until the next word */
    SCENE_VISITORS /* that many agents, one after another, each write one slot and leave */
};

/* What the initiator asks for during SCENE_REGIONS. The target answers each with one word. */
enum step {
    STEP_END,
    STEP_CLOCK,      /* its CPU time, in nanoseconds */
    STEP_DEREGISTER, /* all its regions */
    STEP_CHECK       /* the bad bytes of its slots */
};

/* An agent of its own, and a pool that is cut into equal slots. */
struct slots {
    haul_agent_t agent;
    struct pool pool;
    struct shape shape;
    haul_region_t *regions; /* one for each slot, once they are registered */
};

struct trial {
    const struct end *ends;
    struct shape shape;
    double seconds;       /* of CPU */
    double heap_per_peer; /* NAN unless the case measures it */
    double busy_leases;   /* NAN unless the case revokes leases */
    uint64_t bad_bytes;
    struct haul_xfer_info info; /* its path is "" if the case moves nothing */
};

/* slots.c */
/* A source holds pattern() from position 0 on, and a destination its complement. */
struct slots slots_open(haul_agent_t agent, enum memory memory, struct shape shape, bool source);
/* Destroys the agent too. */
void slots_close(struct slots *slots);
/* Returns where that slot starts. */
char *slot_address(const struct slots *slots, uint64_t index);
/* Registers one region for each slot. */
void slots_register_each(struct slots *slots, bool named);
/* Registers one region for all slots. */
void slots_register_whole(const struct slots *slots);
/* Oldest first. */
void slots_deregister_each(const struct slots *slots);
/* How many bytes differ from a source's. */
uint64_t slots_check(const struct slots *slots);
/* Of all threads of this process. */
double cpu_seconds(void);
/* Loads the blob, and waits until the link is up. */
haul_peer_t connect_to(haul_agent_t agent, const void *blob, size_t length);
/* Prepares a write of these blocks, with the command line's flags. */
haul_xfer_t prepare_write(haul_peer_t peer, const struct haul_block *blocks, uint64_t count);

/* growth_target.c */
void play_scene(const struct end *end, enum scene scene);

/* target.c */
void order_scene(const struct end *end, enum scene scene, struct shape shape);

/* growth_regions.c */
/* Times the first post of one transfer over many regions. */
void trial_first_post(struct trial *trial);
/* Times the first posts of one transfer for each region. */
void trial_transfer_each(struct trial *trial);
/* Times registering a named region for each slot. */
void trial_register_named(struct trial *trial);
/* Times deregistering regions that no peer has used. */
void trial_deregister(struct trial *trial);
/* Times both ends while the target deregisters regions that transfers have used. */
void trial_withdraw(struct trial *trial);
/* Times preparing one transfer for each slot, with each slot a region. */
void trial_prepare_inside(struct trial *trial);

/* growth_leases.c */
/* Times revoking leases that a peer holds up. */
void trial_busy_leases(struct trial *trial);
/* The target's part in it. */
void play_holder(const struct end *end, uint64_t leases);

/* growth_peers.c */
/* Times finding each of many peers. */
void trial_find_peer(struct trial *trial);
/* Times serving peers that come and go, and measures the heap that each leaves behind. */
void trial_past_peers(struct trial *trial);
/* Times loading one peer, writing to it and removing it, again and again. */
void trial_peer_rounds(struct trial *trial);

#endif
