/* Checks a team's description, lays its words out, and finds the path to each span of each peer. */
#include "plugin/core/team/setup.h"

#include <inttypes.h>
#include <stdio.h>

#include "plugin/base/error.h"
#include "plugin/core/entry/post.h"
#include "plugin/core/entry/register.h"
#include "plugin/core/progress/wait.h"
#include "plugin/core/team/queue.h"
#include "plugin/gpu/gpu.h"

#define DEFAULT_DEPTH 4096
/* A warp takes up to 64 tickets at once. */
#define MIN_DEPTH 64
#define MAX_DEPTH 65536
/* A span's path is that which a put of this size would take. */
#define PROBE_BYTES (64 * HW_KIB)
/* Of one peer. */
#define LARGE_PAYLOAD_BYTES ((size_t)HAUL_LARGE_PAYLOADS * HAUL_LARGE_PAYLOAD)

static size_t span_count(const struct haul_device_team *handle)
{
    return handle->local_count + (size_t)handle->peer_count * handle->remote_count;
}

static int check_count(const char *what, const void *items, size_t count, size_t most)
{
    if (count > most)
        return hw_fail(HAUL_ELIMIT, "%zu %s are past a team's limit of %zu", count, what, most);
    return count && items ? HAUL_OK : hw_fail(HAUL_EINVAL, "the team has no %s", what);
}

static int take_sizes(struct hw_team *team, const struct haul_team_params *params)
{
    uint32_t depth = params->queue_depth ? params->queue_depth : DEFAULT_DEPTH;
    int64_t timeout_ns = 0;
    int status = check_count("peers", params->peers, params->peer_count, HAUL_MAX_TEAM);

    if (!status)
        status = check_count("local spans", params->locals, params->local_count, HAUL_MAX_TEAM);
    if (!status)
        status = check_count("remote spans", params->remotes, params->remote_count, HAUL_MAX_TEAM);
    if (!status && (depth < MIN_DEPTH || depth > MAX_DEPTH || depth & (depth - 1)))
        status = hw_fail(HAUL_EINVAL, "queue_depth is %u; it must be a power of two from %u to %u",
                         depth, MIN_DEPTH, MAX_DEPTH);
    if (!status)
        status = hw_agent_gpu_timeout(team->agent, params->timeout_us, &timeout_ns);
    if (status)
        return status;

    struct haul_device_team handle = {HAUL_TEAM_LAYOUT,
                                      (uint32_t)params->peer_count,
                                      (uint32_t)params->local_count,
                                      (uint32_t)params->remote_count,
                                      depth,
                                      (uint64_t)timeout_ns};
    size_t count = span_count(&handle);

    team->spans = calloc(count, sizeof(*team->spans));
    team->regions = calloc(count + 1, sizeof(void *));
    team->paths = calloc(count, sizeof(*team->paths));
    team->members = calloc(handle.peer_count, sizeof(*team->members));
    team->blocks = calloc(depth, sizeof(*team->blocks));
    if (!team->spans || !team->regions || !team->paths || !team->members || !team->blocks)
        return hw_no_memory("a team");
    team->handle = handle;
    team->xfer_params = (struct haul_xfer_params){
        .flags = params->flags & ~HAUL_TEAM_HOST, .op = HAUL_WRITE, .sm_budget = params->sm_budget};
    memcpy(team->spans, params->locals, handle.local_count * sizeof(*team->spans));
    memcpy(team->spans + handle.local_count, params->remotes,
           (count - handle.local_count) * sizeof(*team->spans));
    return HAUL_OK;
}

static int find_region(struct hw_region_table *table, struct haul_span span, uint64_t id,
                       bool write, const struct hw_extent **region)
{
    struct hw_region_ref *ref = NULL;

    if (span.length <= HAUL_SPAN_LENGTH && span.length <= UINT64_MAX - span.address)
        ref = id ? hw_region_table_by_id(table, id)
                 : hw_region_table_by_range(table, span.address, span.length, write);
    *region = ref ? &ref->extent : NULL;
    if (!ref && id)
        return hw_fail(HAUL_EREVOKED, "its region is deregistered, or not loaded");
    if (!ref || !hw_within(span.address, span.length, ref->extent.address, ref->extent.length))
        return hw_fail(HAUL_ERANGE, "%#" PRIx64 "+%" PRIu64 " is outside every %s", span.address,
                       span.length, write ? "region loaded for the peer" : "registered region");
    if (write && ref->extent.flags & HAUL_REGION_READ_ONLY)
        return hw_fail(HAUL_EDENIED, "it is in a read-only region");
    if (write && span.address % sizeof(uint64_t))
        return hw_fail(HAUL_EINVAL, "%#" PRIx64 " is not aligned to 8 bytes", span.address);
    return HAUL_OK;
}

/* The kernels' GPU is the one that has the local spans. `*source` is the first span on it. */
static int find_locals(struct hw_team *team, const uint64_t *ids, int *device, uint32_t *source)
{
    int pinned_for = -1;

    for (uint32_t i = 0; i < team->handle.local_count; i++) {
        struct haul_span span = team->spans[i];
        int status = span.length ? find_region(&team->agent->regions, span, ids ? ids[i] : 0, false,
                                               &team->regions[i])
                                 : hw_fail(HAUL_EINVAL, "its length is 0");
        int on = status ? -1 : team->regions[i]->device;

        if (!status && on < 0 && team->for_kernels &&
            hw_gpu_pinned(span.address, span.length, &pinned_for))
            status = hw_fail(HAUL_EINVAL, "kernels cannot reach it: %s", hw_error());
        if (!status && on >= 0 && *device >= 0 && on != *device)
            status = hw_fail(HAUL_EINVAL, "it is on GPU %d, and an earlier one on %d", on, *device);
        if (status)
            return hw_fail(status, "local span %u: %s", i, hw_error());
        if (on >= 0 && *device < 0) {
            *device = on;
            *source = i;
        }
    }
    *device = *device < 0 ? pinned_for : *device;
    return HAUL_OK;
}

static int find_member(struct hw_team *team, uint32_t index, haul_peer_t peer, const uint64_t *ids)
{
    const struct haul_device_team *handle = &team->handle;
    const size_t first = handle->local_count + (size_t)index * handle->remote_count;
    const struct hw_extent **regions = team->regions + first + 1;
    struct hw_member *member = &team->members[index];
    struct hw_session *session = member->access.session = hw_object_get(peer, HW_PEER);

    if (!session)
        return HAUL_ESTALE;
    if (session->agent != team->agent || !session->is_initiator)
        return hw_fail(HAUL_ESTATE, "this agent has not loaded \"%s\"", session->name);
    member->spans = team->spans + first;
    member->paths = team->paths + first;
    member->access.allowed = (struct hw_region_set){
        {team->regions, regions}, {handle->local_count + 1, handle->remote_count}};
    for (uint32_t i = 0; i < handle->remote_count; i++) {
        int status = member->spans[i].length
                         ? find_region(&hw_initiator_of(session)->regions, member->spans[i],
                                       ids ? ids[first + i] : 0, true, &regions[i])
                         : HAUL_OK;

        if (status)
            return hw_fail(status, "span %u: %s", i, hw_error());
    }
    return HAUL_OK;
}

static bool has_host_span(const struct hw_team *team)
{
    for (size_t i = team->handle.local_count; i < span_count(&team->handle); i++)
        if (team->regions[i + 1] && team->regions[i + 1]->memory == HAUL_MEMORY_HOST)
            return true;
    return false;
}

/*
 * Lays out the team's memory. The GPU's part has the peers and then the spans. The host's has the
 * reports, the commands, the payloads, and with `large` the large payloads.
 */
static int lay_out(struct hw_team *team, int device, bool large)
{
    struct haul_device_team *handle = &team->handle;
    const size_t slots = handle->peer_count * handle->depth;
    const size_t gpu_size =
        handle->peer_count * sizeof(*handle->peers) + span_count(handle) * sizeof(*handle->locals);
    const size_t payload_size =
        slots * HAUL_COMMAND_PAYLOAD + (large ? handle->peer_count * LARGE_PAYLOAD_BYTES : 0);
    const size_t host_size = handle->peer_count * sizeof(*handle->reports) +
                             slots * sizeof(*handle->commands) + payload_size;
    const size_t size = hw_round_up(host_size + gpu_size, HW_CACHE_LINE);

    if (device >= 0) {
        int status = hw_gpu_sync_buffer_open(device, gpu_size, host_size, &team->sync_buffer);

        if (status)
            return status;
        handle->reports = team->sync_buffer->on_host;
        handle->peers = hw_pointer(team->sync_buffer->on_gpu);
    } else {
        if (!(team->memory = aligned_alloc(HW_CACHE_LINE, size)))
            return hw_no_memory("a team's queues");
        handle->reports = memset(team->memory, 0, size);
        handle->peers = hw_pointer((uintptr_t)team->memory + host_size);
    }
    handle->commands = (void *)(handle->reports + handle->peer_count);
    handle->payloads = (void *)(handle->commands + slots);
    team->large_payloads = large ? handle->payloads + slots * HAUL_COMMAND_PAYLOAD : NULL;
    handle->locals = (void *)(handle->peers + handle->peer_count);
    handle->remotes = handle->locals + handle->local_count;

    int status = hw_region_register_hidden(team->agent, handle->payloads, payload_size,
                                           &team->payload_region);

    if (!status)
        team->regions[handle->local_count] =
            &hw_region_ref_hold(&team->payload_region->ref)->extent;
    return status;
}

static int begin_access(struct hw_team *team, uint32_t index)
{
    const struct haul_device_team *handle = &team->handle;
    struct hw_member *member = &team->members[index];
    int status = team->sync_buffer ? hw_gpu_device_guard_open(team->sync_buffer,
                                                              (uintptr_t)&handle->peers[index].door,
                                                              &member->access.device_guard)
                                   : HAUL_OK;

    if (status)
        return status;
    member->report = &handle->reports[index];
    member->commands = &handle->commands[index * handle->depth];
    member->payloads = (uintptr_t)&handle->payloads[index * handle->depth * HAUL_COMMAND_PAYLOAD];
    if (team->large_payloads)
        member->large_payloads = (uintptr_t)&team->large_payloads[index * LARGE_PAYLOAD_BYTES];
    member->access.report = &member->report->status;
    hw_session_lock(member->access.session);
    status = hw_team_access_begin(&member->access);
    hw_session_unlock(member->access.session);
    return status;
}

/* A probe finds a route, and moves nothing. So kernels wait for no connection and no key. */
static int start_probe(struct hw_team *team, struct hw_member *member, uint32_t source,
                       uint32_t span, struct hw_xfer **probe)
{
    struct haul_span from = team->spans[source];
    struct haul_span to = member->spans[span];
    struct haul_block block = {from.address, to.address,
                               hw_min(hw_min(from.length, to.length), PROBE_BYTES)};
    struct haul_xfer_params params = team->xfer_params;

    params.flags |= HW_XFER_PROBE;
    params.blocks = &block;
    params.block_count = 1;

    int status =
        hw_xfer_prepare_within(member->access.session, &params, &member->access.allowed, probe);

    if (!status)
        status = hw_xfer_post(*probe, &(struct haul_post_params){0});
    return status < 0 ? status : HAUL_OK;
}

struct attempt {
    struct hw_team_access *access;
    const struct hw_part *part;
    int device;
    struct hw_mapping mapping;
    int status;
};

static bool try_to_map(void *arg)
{
    struct attempt *attempt = arg;

    hw_session_lock(attempt->access->session);
    attempt->status =
        hw_team_access_map(attempt->access, attempt->part, attempt->device, &attempt->mapping);
    hw_session_unlock(attempt->access->session);
    return attempt->status != HAUL_PENDING;
}

/* Returns whether the probe's path is one-sided over a NIC, which reads the source where it lies.
 */
static bool nic_reads_source(struct hw_session *session, const struct hw_xfer *probe)
{
    hw_session_lock(session);

    const struct hw_lane_queue *queue = probe->parts->lane_queue;
    const bool reads = queue && queue->lane->direct && !queue->lane->direct->key_map;

    hw_session_unlock(session);
    return reads;
}

static int finish_probe(struct hw_team *team, struct hw_member *member, uint32_t span,
                        struct hw_xfer *probe, struct haul_device_span *out)
{
    struct hw_team_path *path = &member->paths[span];
    struct haul_xfer_info info = {0};
    bool on_host = member->access.allowed.regions[REMOTE][span]->memory == HAUL_MEMORY_HOST;
    int status = hw_xfer_wait(probe, HW_SLEEP_FOREVER);

    if (status)
        return status;
    hw_xfer_describe(probe, &info);
    path->name = strdup(info.path);
    path->why = strdup(info.why);
    if (!path->name || !path->why)
        return hw_no_memory("a team");
    out->traits = member->spans[span].length | (on_host ? HAUL_SPAN_HOST : 0);
    if (on_host && member->large_payloads && !nic_reads_source(member->access.session, probe))
        out->traits |= HAUL_SPAN_LARGE;
    if (!team->sync_buffer)
        return HAUL_OK;

    struct attempt attempt = {&member->access, probe->parts, team->sync_buffer->device};

    if (!hw_wait(team->agent,
                 &(struct hw_wait){try_to_map, &attempt, team->agent->config.timeout_ns,
                                   member->access.session, HW_MS}))
        return hw_fail(HAUL_ETIMEDOUT, "its memory could not be mapped in time");
    if (attempt.status)
        return member->access.status ? hw_fail(member->access.status, "%s", member->access.reason)
                                     : HAUL_OK;
    path->direct = true;
    out->address = member->spans[span].address + attempt.mapping.shift;
    if (!on_host && attempt.mapping.same_gpu)
        out->traits |= HAUL_SPAN_NEAR | HAUL_SPAN_ATOMIC;
    else if (!on_host && hw_gpu_has_atomics(attempt.device, attempt.mapping.gpu))
        out->traits |= HAUL_SPAN_ATOMIC;
    return HAUL_OK;
}

/* All probes run at once. `table` and `probes` have an entry for each remote span. */
static int find_paths(struct hw_team *team, uint32_t source, struct haul_device_span *table,
                      struct hw_xfer **probes)
{
    const uint32_t spans = team->handle.remote_count;

    for (int pass = 0; pass < 2; pass++) {
        for (uint32_t i = 0; i < team->handle.peer_count * spans; i++) {
            struct hw_member *member = &team->members[i / spans];
            int status = !member->spans[i % spans].length ? HAUL_OK
                         : pass ? finish_probe(team, member, i % spans, probes[i], &table[i])
                                : start_probe(team, member, source, i % spans, &probes[i]);

            if (status)
                return hw_fail(status, "peer %u: span %u: %s", i / spans, i % spans, hw_error());
        }
    }
    return HAUL_OK;
}

static int fill_spans(struct hw_team *team, uint32_t source)
{
    const struct haul_device_team *handle = &team->handle;
    const size_t count = hw_max(span_count(handle), 1);
    struct haul_device_span *table = calloc(count, sizeof(*table));
    struct hw_xfer **probes = calloc(count, sizeof(void *));
    int status = table && probes ? find_paths(team, source, table + handle->local_count, probes)
                                 : hw_no_memory("a team");
    char cause[HW_ERROR_SIZE];

    for (uint32_t i = 0; !status && i < handle->local_count; i++)
        table[i] = (struct haul_device_span){
            team->spans[i].address,
            team->spans[i].length |
                (team->regions[i]->memory == HAUL_MEMORY_HOST ? HAUL_SPAN_HOST : 0)};
    if (!status && team->sync_buffer)
        status = hw_gpu_sync_buffer_write(team->sync_buffer,
                                          (uintptr_t)handle->locals - team->sync_buffer->on_gpu,
                                          table, count * sizeof(*table));
    else if (!status)
        memcpy((void *)handle->locals, table, count * sizeof(*table));
    snprintf(cause, sizeof(cause), "%s", hw_error());
    for (size_t i = 0; probes && i < count; i++)
        hw_xfer_destroy(&probes[i]);
    free(probes);
    free(table);
    return status ? hw_fail(status, "%s", cause) : HAUL_OK;
}

int hw_team_set_up(struct hw_team *team, const struct haul_team_params *params)
{
    uint32_t source = 0;
    int device = -1;
    int status = take_sizes(team, params);

    if (!status)
        status = find_locals(team, params->regions, &device, &source);
    for (uint32_t i = 0; !status && i < team->handle.peer_count; i++)
        if ((status = find_member(team, i, params->peers[i], params->regions)))
            hw_set_error("peer %u: %s", i, hw_error());
    if (!status)
        status = lay_out(team, team->for_kernels ? device : -1,
                         team->regions[source]->memory != HAUL_MEMORY_HOST && has_host_span(team));
    for (uint32_t i = 0; !status && i < team->handle.peer_count; i++)
        status = begin_access(team, i);
    /* A deregistration that began before the team's accesses has not seen them. */
    for (uint32_t i = 0; !status && i < team->handle.local_count; i++)
        if (hw_region_is_closed(hw_region_of(team->regions[i])))
            status = hw_fail(HAUL_EREVOKED, "local span %u: its region is closed", i);
    return status ? status : fill_spans(team, source);
}

static bool all_have_left(void *arg)
{
    const struct hw_team *team = arg;

    for (uint32_t i = 0; i < team->handle.peer_count; i++)
        if (team->members[i].access.listed)
            return false;
    return true;
}

int hw_team_stop(struct hw_team *team)
{
    struct hw_member *end = team->members + team->handle.peer_count;
    struct hw_wait wait = {all_have_left, team, team->agent->config.busy_ns};

    for (struct hw_member *member = team->members; member < end; member++)
        if (member->access.listed)
            hw_member_fail(member, hw_fail(HAUL_ECANCELED, "the team was closed"));
    if (!hw_wait(team->agent, &wait))
        return hw_fail(HAUL_EBUSY, "a kernel is still in the middle of a call");
    for (struct hw_member *member = team->members; member < end; member++) {
        if (hw_member_cancel(member))
            return HAUL_EBUSY;
        hw_gpu_device_guard_free(member->access.device_guard);
        member->access.device_guard = NULL;
    }
    if (team->payload_region && hw_region_deregister(team->payload_region) == HAUL_EBUSY)
        return HAUL_EBUSY;
    if (team->payload_region)
        hw_object_put(&team->payload_region->object);
    team->payload_region = NULL;
    hw_gpu_sync_buffer_close(team->sync_buffer);
    team->sync_buffer = NULL;
    return HAUL_OK;
}

void hw_team_free(struct hw_team *team)
{
    const size_t count = span_count(&team->handle);

    for (size_t i = 0; count && i <= count; i++)
        if (team->regions[i])
            hw_region_ref_put(hw_region_ref_of(team->regions[i]));
    for (size_t i = 0; i < count; i++) {
        free(team->paths[i].name);
        free(team->paths[i].why);
    }
    for (uint32_t i = 0; i < team->handle.peer_count; i++)
        if (team->members[i].access.session)
            hw_session_put(team->members[i].access.session);
    free(team->spans);
    free((void *)team->regions);
    free(team->paths);
    free(team->members);
    free(team->blocks);
    free(team->memory);
    free(team);
}
