/* Opens teams, and fills their queues from the CPU. */
#include "test/team/rig.h"

#include <sched.h>

struct team team_open(haul_agent_t agent, const struct haul_team_params *params)
{
    struct team team;

    CHECK_OK(haul->team_open(agent, params, &team.handle));
    CHECK_OK(haul->team_handle(team.handle, HAUL_TEAM_LAYOUT, &team.device));
    return team;
}

struct team team_of_link(const struct t_link *link, const struct haul_team_params *model)
{
    struct haul_span local = {link->buf->address, link->buf->size};
    struct haul_span remote = {link->remote, link->buf->size};
    struct haul_team_params params = *model;

    params.peers = &link->peer;
    params.locals = &local;
    params.remotes = &remote;
    params.peer_count = params.local_count = params.remote_count = 1;
    return team_open(link->agent, &params);
}

struct haul_team_info team_info(const struct team *team, uint32_t peer)
{
    struct haul_team_info info = {sizeof(info)};

    CHECK_OK(haul->team_info(team->handle, peer, 0, &info));
    return info;
}

static int await_done(const struct team *team, uint32_t peer, int64_t ticket)
{
    const struct haul_device_report *report = &team->device.reports[peer];

    for (int64_t end = t_now() + t_timeout();; sched_yield()) {
        int status = __atomic_load_n(&report->status, __ATOMIC_ACQUIRE);

        if ((int64_t)__atomic_load_n(&report->done, __ATOMIC_ACQUIRE) >= ticket)
            return HAUL_OK;
        if (status)
            return status;
        CHECK_THAT(t_now() < end, "the queue stands still");
    }
}

int cpu_command(const struct team *team, uint32_t peer, struct haul_device_command command,
                const void *payload)
{
    const struct haul_device_team *device = &team->device;
    int status = __atomic_load_n(&device->reports[peer].status, __ATOMIC_ACQUIRE);

    if (status)
        return status;

    uint64_t ticket = __atomic_fetch_add(&device->peers[peer].tickets, 1, __ATOMIC_RELAXED);
    uint64_t slot = peer * device->depth + ticket % device->depth;

    status = await_done(team, peer, (int64_t)(ticket + 1 - device->depth));
    if (status)
        return status;
    if (payload && command.words[3] > HAUL_COMMAND_PAYLOAD) {
        uint8_t *large =
            device->payloads + device->peer_count * device->depth * HAUL_COMMAND_PAYLOAD;
        uint64_t index = (uint64_t)peer * HAUL_LARGE_PAYLOADS + ticket % HAUL_LARGE_PAYLOADS;

        status = await_done(team, peer, (int64_t)(ticket + 1 - HAUL_LARGE_PAYLOADS));
        if (status)
            return status;
        memcpy(large + index * HAUL_LARGE_PAYLOAD, payload, command.words[3]);
    } else if (payload) {
        memcpy(device->payloads + slot * HAUL_COMMAND_PAYLOAD, payload, command.words[3]);
    }
    /* In an order that changes, since a GPU promises none. */
    for (uint64_t i = ticket; i < ticket + 4; i++)
        __atomic_store_n(&device->commands[slot].words[i % 4],
                         command.words[i % 4] | (ticket & device->depth ? 0 : HAUL_COMMAND_LAP),
                         __ATOMIC_RELEASE);
    return HAUL_OK;
}

int cpu_put(const struct team *team, uint32_t peer, uint64_t to, uint64_t from, uint64_t length,
            const void *copied)
{
    uint64_t kind = copied ? HAUL_COMMAND_PUT_COPIED : HAUL_COMMAND_PUT;

    return cpu_command(team, peer, (struct haul_device_command){{kind, to, from, length}}, copied);
}

int cpu_signal(const struct team *team, uint32_t peer, enum haul_command_kind kind, uint64_t offset,
               uint64_t value)
{
    struct haul_device_command command = {
        {kind | value >> 63 << 56, offset, value & ~HAUL_COMMAND_LAP}};

    return cpu_command(team, peer, command, NULL);
}

int cpu_flush(const struct team *team, uint32_t peer)
{
    return await_done(
        team, peer, (int64_t)__atomic_load_n(&team->device.peers[peer].tickets, __ATOMIC_RELAXED));
}
