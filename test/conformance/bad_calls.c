/* Bad options, names, ranges and pointers. */
#include "test/conformance/suite.h"

#define INVALID(call) CHECK_STATUS(call, HAUL_EINVAL)

T_CASE(bad_option)
{
    static const char *const cases[][2] = {
        {"engin=ucx", "engin"},
        {"engine=carrier-pigeon", "carrier-pigeon"},
        {"disable=local/rings", "local/rings"},
        {"staging=sometimes", "sometimes"},
        {"timeout=soon", "timeout"},
        {"timeout=-1s", "timeout"},
        {"progress_thread=maybe", "maybe"},
        {"notify_window=1K", "notify_window"},
        {"notify_window=99999999999999999999", "notify_window"},
        {"listen=127.0.0.1:65536", "65536"},
        {"log_level=loud", "loud"},
    };
    haul_agent_t agent = 0;

    for (size_t i = 0; i < T_COUNT(cases); i++) {
        t_context("passing %s", cases[i][0]);
        CHECK_ERROR(t_try_agent(NULL, 0, cases[i][0], &agent), HAUL_EINVAL, cases[i][1]);
        CHECK_EQ(agent, 0);
    }
}

T_CASE(bad_engine_that_cannot_open)
{
    haul_agent_t agent;

    CHECK_ERROR(t_try_agent(NULL, 0, "engine=verbs devices=no-such-device", &agent), HAUL_ENOPATH,
                "verbs");
}

static int try_region(haul_agent_t agent, void *address, uint64_t length, const char *name,
                      uint32_t memory)
{
    struct haul_region_params params = {sizeof(params), 0, address, length, name, memory};
    haul_region_t region;

    return haul->region_register(agent, &params, &region);
}

T_CASE(bad_name)
{
    struct t_buf *buf = t_buf(T_HOST, 4096, 0);
    char name[HAUL_MAX_NAME + 2] = "";
    haul_agent_t agent;

    INVALID(t_try_agent("two\nlines", 0, NULL, &agent));
    INVALID(t_try_agent("\x1b[31m", 0, NULL, &agent));
    INVALID(t_try_agent("not \xff UTF-8", 0, NULL, &agent));
    memset(name, 'n', HAUL_MAX_NAME + 1);
    CHECK_STATUS(t_try_agent(name, 0, NULL, &agent), HAUL_ELIMIT);
    agent = t_agent(name + 1, 0, NULL);
    CHECK_STR(t_peer_info(t_load(agent, t_export(agent, NULL))).name, name + 1);

    CHECK_STATUS(try_region(agent, t_at(buf, 0), 8, name, 0), HAUL_ELIMIT);
    CHECK_OK(try_region(agent, t_at(buf, 0), 8, name + 1, 0));
    CHECK_OK(try_region(agent, t_at(buf, 0), 8, "caf\xc3\xa9", 0));
    CHECK_ERROR(try_region(agent, t_at(buf, 8), 8, "caf\xc3\xa9", 0), HAUL_EINVAL, "caf\xc3\xa9");
}

T_CASE(bad_region)
{
    struct t_buf *buf = t_buf(t_memory(), 4096, 0);
    haul_agent_t agent = t_agent(NULL, 0, NULL);
    uint32_t right = t_memory() == T_CUDA ? HAUL_MEMORY_CUDA : HAUL_MEMORY_HOST;

    INVALID(try_region(agent, NULL, 4096, NULL, 0));
    INVALID(try_region(agent, t_at(buf, 0), 0, NULL, 0));
    CHECK_ERROR(try_region(agent, t_at(buf, 0), UINT64_MAX, NULL, 0), HAUL_ERANGE, "wrap");
    INVALID(try_region(agent, t_at(buf, 0), 4096, NULL, 3));
    INVALID(try_region(agent, t_at(buf, 0), 4096, NULL, 3 - right));
    CHECK_OK(try_region(agent, t_at(buf, 0), 4096, NULL, right));
}

T_CASE(bad_shared_memory)
{
    struct t_buf *buf = t_buf(T_SHARED, 8192, 0);
    void *address;

    INVALID(haul->mem_alloc(0, -1, &address));
    INVALID(haul->mem_alloc(4096, -1, NULL));
    INVALID(haul->mem_alloc(4096, 100000, &address));
    CHECK(haul->mem_alloc(UINT64_MAX, -1, &address) < 0);
    INVALID(haul->mem_free(&address));
    INVALID(haul->mem_free(t_at(buf, 4096)));
    address = t_at(buf, 0);
    t_buf_free(buf);
    INVALID(haul->mem_free(address));
}

T_CASE(bad_counter)
{
    struct t_buf *buf = t_buf(t_memory(), 4096, 0);
    haul_agent_t agent = t_agent(NULL, 0, NULL);
    uint64_t value;

    t_region_at(agent, buf, 0, 100, 0, NULL);
    CHECK_OK(haul->counter_read(agent, t_at(buf, 88), &value));
    CHECK_ERROR(haul->counter_read(agent, t_at(buf, 4), &value), HAUL_EINVAL, "align");
    CHECK_ERROR(haul->counter_read(agent, t_at(buf, 96), &value), HAUL_ERANGE, "region");
    CHECK_STATUS(haul->counter_wait(agent, t_at(buf, 96), 1, HAUL_FOREVER), HAUL_ERANGE);
    CHECK_STATUS(haul->stream_wait_counter(agent, NULL, t_at(buf, 96), 1, 0), HAUL_ERANGE);
    INVALID(haul->counter_read(agent, t_at(buf, 0), NULL));
}

T_CASE(bad_address_to_connect_to)
{
    static const char *const addresses[] = {"", "127.0.0.1", "127.0.0.1:70000", "127.0.0.1:-1",
                                            "[::1:7000"};
    haul_agent_t agent = t_agent(NULL, 0, NULL);
    haul_peer_t peer;

    for (size_t i = 0; i < T_COUNT(addresses); i++) {
        t_context("connecting to \"%s\"", addresses[i]);
        CHECK_ERROR(haul->peer_connect(agent, addresses[i], 0, &peer), HAUL_EINVAL, addresses[i]);
    }
}

T_CASE(bad_null_pointers)
{
    struct t_buf *buf = t_buf(T_HOST, 4096, 0);
    haul_agent_t agent = t_agent(NULL, 0, NULL);
    haul_region_t region = t_region(agent, buf);
    struct t_blob blob = t_export(agent, NULL);
    haul_peer_t peer = t_load(agent, blob);
    struct haul_agent_params agent_params = {.size = sizeof(agent_params), .option_count = 1};
    struct haul_region_params region_params = {sizeof(region_params), 0, t_at(buf, 0), 8};
    struct haul_blob_params blob_params = {sizeof(blob_params), HAUL_BLOB_SELECT, NULL, 1};
    struct haul_region_info info = {.size = sizeof(info)};
    uint64_t out;

    INVALID(haul->agent_create(NULL, NULL));
    INVALID(haul->agent_create(&agent_params, &out));
    agent_params.options = &(struct haul_option){NULL, "value"};
    INVALID(haul->agent_create(&agent_params, &out));
    INVALID(haul->agent_info(agent, NULL));
    INVALID(haul->region_register(agent, NULL, &out));
    INVALID(haul->region_register(agent, &region_params, NULL));
    INVALID(haul->region_info(region, NULL));
    INVALID(haul->blob_export(agent, NULL, NULL, NULL));
    INVALID(haul->blob_export(agent, &blob_params, NULL, &(size_t){0}));
    INVALID(haul->blob_describe(blob.data, blob.length, NULL, NULL));
    INVALID(haul->peer_load(agent, NULL, blob.length, &out));
    INVALID(haul->peer_load(agent, blob.data, blob.length, NULL));
    INVALID(haul->peer_unload(peer, NULL, blob.length));
    INVALID(haul->peer_connect(agent, NULL, 0, &out));
    INVALID(haul->peer_lookup(peer, NULL, 0, &info));
    INVALID(haul->peer_lookup(peer, "kv", 0, NULL));
    INVALID(haul->peer_region(peer, 0, NULL));
    INVALID(haul->peer_info(peer, NULL));
    INVALID(haul->xfer_prepare(peer, NULL, &out));
    INVALID(haul->xfer_prepare(peer, XFER_PARAMS(.op = HAUL_WRITE), NULL));
    INVALID(haul->xfer_info(t_prepare(peer, HAUL_WRITE, NULL, 0), NULL));
    INVALID(haul->event_next(agent, 0, NULL));
    INVALID(haul->event_fd(agent, NULL));
    INVALID(haul->describe(agent, NULL, NULL));
    INVALID(haul->metrics(agent, NULL, NULL));
    INVALID(haul->metrics_text(agent, NULL, NULL));
    haul->event_free(NULL);
}
