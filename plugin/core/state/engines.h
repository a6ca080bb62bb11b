/*
 * An agent's engines. One that is eager, or that the option `engine` names, opens with the agent.
 * The others open on first use.
 */
#ifndef HW_STATE_ENGINES_H
#define HW_STATE_ENGINES_H

#include <pthread.h>
#include <stdatomic.h>

#include "plugin/engine/engine.h"

struct hw_agent;

#define HW_ENGINES 4

/* Every engine of this release, the fastest first. Core names an engine by its index here. */
extern const struct hw_engine_ops *const hw_engine_list[HW_ENGINES];

struct hw_engine_slot {
    struct hw_engine engine;
    bool allowed; /* by the option `engine` */
    atomic_bool open;
    pthread_mutex_t lock; /* for opening and closing, and calls that no session or pass covers */
    char refusal[512];    /* why it cannot open, once that is known */
};

/*
 * Sets up a new agent's engine slots, and opens the engines that open with it. Fails if one that
 * the option `engine` names cannot open.
 */
int hw_engines_start(struct hw_agent *agent);

/*
 * Closes the open engines, and keeps all from opening again. No session may be left. Takes each
 * slot's lock.
 */
void hw_engines_stop(struct hw_agent *agent);

/*
 * Opens the engine unless it is open. The first call may load a library, and so take long. Takes
 * the slot's lock. Returns HAUL_OK or an error.
 */
int hw_engine_open(struct hw_engine_slot *slot);

/* Returns the index of the engine that a peer named by its wire id, or -1. */
int hw_engine_index(unsigned wire_id);

#endif
