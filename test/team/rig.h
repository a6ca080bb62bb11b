/* What the cases for teams and cues share. */
#ifndef T_TEAM_RIG_H
#define T_TEAM_RIG_H

#include <haulway_device.cuh>

#include "test/support/support.h"

#define TEAM(...) (&(struct haul_team_params){sizeof(struct haul_team_params), __VA_ARGS__})

struct team {
    haul_team_t handle;
    struct haul_device_team device;
};

/* It lasts until its agent ends. */
struct team team_open(haul_agent_t agent, const struct haul_team_params *params);
/* One peer, and the whole buffer of each side. `model` gives the other fields. */
struct team team_of_link(const struct t_link *link, const struct haul_team_params *model);
/* Returns what team_info() of the library reports for that peer. */
struct haul_team_info team_info(const struct team *team, uint32_t peer);

/* What a kernel's queued calls do, for any thread. Each returns what that call would. */
int cpu_command(const struct team *team, uint32_t peer, struct haul_device_command command,
                const void *payload);
/* Between the first spans. With `copied`, those are the bytes. */
int cpu_put(const struct team *team, uint32_t peer, uint64_t to, uint64_t from, uint64_t length,
            const void *copied);
/* Queues a signal from the CPU, as haul_signal() would. */
int cpu_signal(const struct team *team, uint32_t peer, enum haul_command_kind kind, uint64_t offset,
               uint64_t value);
/* Waits on the CPU for the peer's queued commands, as haul_flush() would. */
int cpu_flush(const struct team *team, uint32_t peer);

#endif
