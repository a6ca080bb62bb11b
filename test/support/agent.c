/* Makes agents, regions and links for the tested configuration, and ends them with the case. */
#include "test/support/internal.h"

/* Forcing a path disables the others that could carry the same memory. */
static const struct {
    const char *path, *rivals;
} forcing[] = {
    {"", ""},
    {"local/ring", "local/map,local/process_vm,local/cuda-ipc,local/cuda-ring,local/cuda-host"},
    {"local/map", "local/ring,local/process_vm,local/cuda-ring,local/cuda-host"},
    {"local/process_vm", "local/ring,local/map,local/cuda-ring,local/cuda-host"},
    {"local/cuda-ipc", "local/ring,local/cuda-ring,local/cuda-host"},
    {"local/cuda-host", "local/ring,local/cuda-ipc,local/cuda-ring"},
    {"local/cuda-ring", "local/cuda-ipc"},
    {"verbs/rdma", "verbs/staged,verbs/gpu-ring"},
    {"verbs/staged", "verbs/rdma,verbs/gpu-ring"},
    {"ucx/rma", "ucx/staged"},
    {"ucx/staged", "ucx/rma"},
    {"tcp/staged", ""},
};

static const char *rivals(const char *path)
{
    for (size_t i = 0; i < T_COUNT(forcing); i++)
        if (!strcmp(path, forcing[i].path))
            return forcing[i].rivals;
    FAIL("HAUL_TEST_PATH=%s is not a path", path);
}

/* Splits `text` in place. A key's last value counts, and an empty one drops the key. */
static size_t split_options(char *text, struct haul_option *options, size_t capacity)
{
    size_t count = 0;
    char *rest;

    for (char *key = strtok_r(text, " ", &rest); key; key = strtok_r(NULL, " ", &rest)) {
        char *value = strchr(key, '=');

        if (!value || count == capacity)
            t_fail("cannot take the option \"%s\"", key);
        *value++ = 0;
        for (size_t i = 0; i < count; i++)
            if (!strcmp(options[i].key, key))
                options[i] = options[--count];
        if (*value)
            options[count++] = (struct haul_option){key, value};
    }
    return count;
}

/* Handles are kept in memory of their own, since a pointer may be too small for one. */
static void defer_handle(void (*fn)(void *), uint64_t handle)
{
    t_defer(fn, memcpy(t_alloc(sizeof(handle)), &handle, sizeof(handle)));
}

/* A case may have ended the object itself. */
static void end_handle(int (*call)(uint64_t), uint64_t handle)
{
    int status;

    CHECK_SOON((status = call(handle)) != HAUL_EBUSY && status != HAUL_ELOST);
    if (status != HAUL_ESTALE)
        CHECK_OK(status);
}

static void end_agent(void *handle)
{
    end_handle(haul->agent_destroy, *(haul_agent_t *)handle);
}

static void end_region(void *handle)
{
    end_handle(haul->region_deregister, *(haul_region_t *)handle);
}

int t_try_agent(const char *name, uint32_t flags, const char *options, haul_agent_t *agent)
{
    const struct t_config *c = &t_config;
    struct haul_option list[32];
    struct haul_agent_params params = {sizeof(params), flags, name, list};
    char text[2048], timeout[32] = "";
    int status;

    if (c->scale > 1)
        snprintf(timeout, sizeof(timeout), "timeout=%us", 10 * c->scale);
    snprintf(text, sizeof(text), "engine=%s notify=%s disable=%s devices=%s %s %s %s", c->engine,
             c->notify, rivals(c->path), t_initiator ? c->devices : c->peer_devices, timeout,
             c->options, options ? options : "");
    params.option_count = split_options(text, list, T_COUNT(list));
    status = haul->agent_create(&params, agent);
    if (status == HAUL_OK)
        defer_handle(end_agent, *agent);
    return status;
}

haul_agent_t t_agent(const char *name, uint32_t flags, const char *options)
{
    haul_agent_t agent = 0;

    t_check_status("agent_create", t_try_agent(name, flags, options, &agent), HAUL_OK);
    return agent;
}

haul_region_t t_region_at(haul_agent_t agent, const struct t_buf *buf, size_t offset, size_t length,
                          uint32_t flags, const char *name)
{
    struct haul_region_params params = {sizeof(params), flags, t_at(buf, offset), length, name};
    haul_region_t region = 0;

    t_check_status("region_register", haul->region_register(agent, &params, &region), HAUL_OK);
    defer_handle(end_region, region);
    return region;
}

haul_region_t t_region(haul_agent_t agent, const struct t_buf *buf)
{
    return t_region_at(agent, buf, 0, buf->size, 0, NULL);
}

struct t_blob t_export(haul_agent_t agent, const struct haul_blob_params *params)
{
    struct t_blob blob = {0};

    CHECK_OK(haul->blob_export(agent, params, NULL, &blob.length));
    blob.data = t_alloc(blob.length);
    CHECK_OK(haul->blob_export(agent, params, blob.data, &blob.length));
    return blob;
}

struct t_blob t_receive_blob(struct t_process *from)
{
    struct t_blob blob;

    blob.data = t_defer(free, t_receive_any(from, &blob.length));
    return blob;
}

haul_peer_t t_load(haul_agent_t agent, struct t_blob blob)
{
    haul_peer_t peer = 0;

    t_check_status("peer_load", haul->peer_load(agent, blob.data, blob.length, &peer), HAUL_OK);
    return peer;
}

struct haul_peer_info t_peer_info(haul_peer_t peer)
{
    struct haul_peer_info info = {.size = sizeof(info)};

    t_check_status("peer_info", haul->peer_info(peer, &info), HAUL_OK);
    return info;
}

struct haul_agent_info t_agent_info(haul_agent_t agent)
{
    struct haul_agent_info info = {.size = sizeof(info)};

    t_check_status("agent_info", haul->agent_info(agent, &info), HAUL_OK);
    return info;
}

struct haul_region_info t_region_info(haul_region_t region)
{
    struct haul_region_info info = {.size = sizeof(info)};

    t_check_status("region_info", haul->region_info(region, &info), HAUL_OK);
    return info;
}

struct t_link t_link_buf(struct t_process *with, struct t_buf *buf, uint32_t flags,
                         const char *options)
{
    struct t_link link = {.buf = buf};
    struct t_blob own;

    link.agent = t_agent(t_initiator ? "initiator" : "target", flags & (T_ONE_WAY - 1), options);
    link.region = t_region(link.agent, link.buf);
    own = t_export(link.agent, NULL);
    t_send(with, own.data, own.length);
    link.blob = t_receive_blob(with);
    if (!(flags & T_NO_LOAD) && (t_initiator || !(flags & T_ONE_WAY)))
        link.peer = t_load(link.agent, link.blob);
    link.remote = t_swap_u64(with, link.buf->address);
    return link;
}

struct t_link t_link(struct t_process *with, size_t size, uint32_t flags, const char *options)
{
    uint64_t seed = t_initiator ? T_INITIATOR_SEED : T_TARGET_SEED;

    return t_link_buf(with, t_buf(t_memory(), size, seed), flags, options);
}
