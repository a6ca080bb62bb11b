/* The small helpers that the suite's files share. */
#include "test/conformance/suite.h"

size_t bulk(void)
{
    return t_scaled(256) * 64 * KIB;
}

const char *op_name(uint32_t op)
{
    return op == HAUL_WRITE ? "writing" : "reading";
}

uint64_t own_seed(void)
{
    return t_initiator ? T_INITIATOR_SEED : T_TARGET_SEED;
}

uint64_t other_seed(void)
{
    return t_initiator ? T_TARGET_SEED : T_INITIATOR_SEED;
}

bool is_staged(const char *path)
{
    return strstr(path, "ring") || strstr(path, "staged") || strstr(path, "cuda-host");
}

struct t_link stalled_link(size_t size, uint32_t flags, const char *options)
{
    struct t_link link = t_link(t_other, size, flags | T_NO_LOAD, options);

    if (t_initiator) {
        t_freeze(t_other);
        link.peer = t_load(link.agent, link.blob);
    }
    return link;
}

haul_peer_t swap_blobs(haul_agent_t agent)
{
    struct t_blob own = t_export(agent, NULL), other;

    /* In turn, since a large blob does not fit into the socket. */
    if (t_initiator)
        t_send(t_other, own.data, own.length);
    other = t_receive_blob(t_other);
    if (!t_initiator)
        t_send(t_other, own.data, own.length);
    return t_load(agent, other);
}

struct t_blob export_some(haul_agent_t agent, const haul_region_t *regions, size_t count)
{
    struct haul_blob_params params = {sizeof(params), HAUL_BLOB_SELECT, regions, count};

    return t_export(agent, &params);
}

/* The transfer is left to the agent's end, so that last_error() still has the cause. */
int try_transfer(haul_peer_t peer, const struct haul_xfer_params *params,
                 const struct haul_post_params *post)
{
    haul_xfer_t xfer;
    int status = haul->xfer_prepare(peer, params, &xfer);

    return status ? status : t_run(xfer, post);
}

int try_block(haul_peer_t peer, uint32_t op, uint64_t local, uint64_t remote, uint64_t length)
{
    struct haul_block block = {local, remote, length};

    return try_transfer(peer, XFER_PARAMS(.op = op, .blocks = &block, .block_count = 1), NULL);
}

void restore_log(void)
{
    CHECK_OK(haul->agent_destroy(t_agent(NULL, 0, LOCAL_ONLY " log_level=warn")));
    CHECK_OK(haul->log_callback(NULL, NULL));
}

void say(haul_peer_t peer, const char *text)
{
    t_check_status("notify", haul->notify(peer, text, strlen(text)), HAUL_OK);
}

uint64_t read_u64(const struct t_buf *buf, size_t offset)
{
    uint64_t value;

    t_read(buf, offset, &value, sizeof(value));
    return value;
}

void write_u64(struct t_buf *buf, size_t offset, uint64_t value)
{
    t_write(buf, offset, &value, sizeof(value));
}

void append_fact(const char *section, const char *item, const char *key, const char *value,
                 void *stream)
{
    fprintf(stream, "%s/%s/%s=%s\n", section, item, key, value);
}

static void find_network_engine(const char *section, const char *item, const char *key,
                                const char *value, void *found)
{
    if (!strcmp(section, "engine") && strcmp(item, "local") != 0 && !strcmp(key, "available"))
        *(bool *)found |= !strcmp(value, "yes");
}

bool has_network_engine(haul_agent_t agent)
{
    bool found = false;

    CHECK_OK(haul->describe(agent, find_network_engine, &found));
    return found;
}
