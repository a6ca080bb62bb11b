/*
 * A team is some peers and some memory that kernels may use. haulway_device.cuh has their side.
 * setup.c makes one, queue.c carries out its commands, and team.c has its thread and the
 * program's calls.
 */
#ifndef HW_TEAM_TEAM_H
#define HW_TEAM_TEAM_H

#include "haulway_device.cuh"
#include "plugin/core/initiator/team_access.h"

#define HW_TEAM_CMD_BATCHES 4 /* how many one peer can have under way */
#define HW_TEAM_COUNTERS 32   /* how many one command batch can change */

/* What the signals of one command batch do to one counter, taken together. */
struct hw_team_signal {
    uint64_t address;
    uint64_t value;
    bool sets;
    struct hw_xfer *xfer; /* while it is under way by itself */
};

/*
 * The commands that one pass has taken from a queue: one transfer for all puts, then the signals.
 */
struct hw_cmd_batch {
    uint64_t end;         /* the ticket after its last */
    struct hw_xfer *puts; /* while they are under way */
    bool signals_posted;
    unsigned signal_count;
    struct hw_team_signal signals[HW_TEAM_COUNTERS];
};

/* How kernels reach one span of a peer's. */
struct hw_team_path {
    bool direct;
    char *name;
    char *why;
};

/* One peer of a team, and its command queue. */
struct hw_member {
    struct hw_team_access access;
    const struct haul_span *spans;
    struct hw_team_path *paths;
    struct haul_device_report *report;
    const struct haul_device_command *commands;
    uint64_t payloads;
    uint64_t large_payloads; /* or 0 */

    /* For the team's thread. */
    uint64_t taken; /* the next ticket to read */
    bool broken;    /* a command was not carried out, so no later one counts as done */
    unsigned first_cmd_batch;
    unsigned cmd_batch_count;
    struct hw_cmd_batch cmd_batches[HW_TEAM_CMD_BATCHES];
};

struct hw_team {
    struct hw_object object;
    struct hw_agent *agent;
    struct haul_device_team handle;
    bool for_kernels;                       /* it lacks HAUL_TEAM_HOST */
    struct haul_xfer_params xfer_params;    /* all but the blocks */
    struct hw_gpu_sync_buffer *sync_buffer; /* for kernels; else it has `memory` */
    void *memory;
    uint8_t *large_payloads;          /* NULL unless puts can go from GPU to host memory */
    struct hw_region *payload_region; /* no peer and no call of the program can find it */
    /* The next three arrays have the local entries, and then those of each peer. */
    struct haul_span *spans;
    const struct hw_extent **regions; /* held; the payloads' comes after the local ones */
    struct hw_team_path *paths;
    struct hw_member *members;
    struct haul_block *blocks; /* the thread's, for one command batch */

    pthread_mutex_t lock; /* for the program's calls */
    bool has_thread;
    pthread_t thread;
    atomic_uint state; /* enum in team.c */
};

/*
 * Sets a team up, starts its thread, and stores its handle. It waits for the peers' keys. The
 * caller holds no lock. Returns HAUL_OK or an error.
 */
int hw_team_open(struct hw_agent *agent, const struct haul_team_params *params,
                 haul_team_t *handle);

/*
 * Has the team's thread poll the queues. It needs no lock. Returns HAUL_ESTATE if the team is being
 * closed.
 */
int hw_team_arm(struct hw_team *team);

/*
 * Has the thread carry out the queued commands and then sleep, and waits for that. It needs no
 * lock. Returns HAUL_PENDING after the timeout.
 */
int hw_team_disarm(struct hw_team *team, int64_t timeout_ns);

/*
 * Fills in the path to one span of one peer, and that peer's status. It needs no lock. Returns
 * HAUL_ENOTFOUND if there is no such span.
 */
int hw_team_describe(struct hw_team *team, uint32_t peer, uint32_t span,
                     struct haul_team_info *info);

/*
 * Ends the thread, stops the team and retires its handle. Takes the team's lock. After HAUL_EBUSY
 * the call can be repeated.
 */
int hw_team_close(struct hw_team *team);

/*
 * Closes the teams that the program has left open, once the agent takes no new ones. Returns
 * HAUL_OK or HAUL_EBUSY.
 */
int hw_teams_close(struct hw_agent *agent);

#endif
