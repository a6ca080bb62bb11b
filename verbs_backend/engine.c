/* The verbs engine's table of operations, and its options. docs/verbs.md explains how it works. */
#include <stdlib.h>
#include <sys/resource.h>

#include "plugin/engine/builtin.h"
#include "verbs_backend/conn/conn.h"

#define RING_SIZE HW_MIB
/*
 * The least time between two reads of a rail's completion channel. Each is a system call, and busy
 * connections poll their queues anyway.
 */
#define LISTEN_GAP (10 * HW_US)

/*
 * A queue pair gives up after seven waits of 4.096 us << code. That must leave most of the deadline
 * for the retry elsewhere.
 */
static uint8_t ack_timeout(int64_t deadline_ns)
{
    uint8_t code = 18;

    while (code > 10 && 7 * (INT64_C(4096) << code) > deadline_ns / 4)
        code--;
    return code;
}

/* A peer takes up to four rings, and each counts against the limit once for every rail. */
static uint64_t ring_size(const struct hv_engine *engine)
{
    int64_t asked = hw_option_number(engine->core->options, "verbs_ring");
    uint64_t size = asked < 0 ? RING_SIZE : (uint64_t)asked;
    struct rlimit limit;

    if (asked < 0 && !getrlimit(RLIMIT_MEMLOCK, &limit))
        size = hw_min(size,
                      limit.rlim_cur / 16 / hw_max(__builtin_popcount(hv_rails_live(engine)), 1));
    return UINT64_C(1) << (63 - __builtin_clzll(hw_max(size, HV_MIN_RING)));
}

static void read_options(struct hv_engine *engine)
{
    const struct hw_options *options = engine->core->options;

    hv_settings_read(engine);
    engine->qps = (int)hw_option_number(options, "verbs_qps");
    engine->signal_mode = hw_option_number(options, "verbs_signal");
    engine->max_mr = hw_option_number(options, "verbs_max_mr"); /* auto is the largest number */
    engine->ack_timeout = ack_timeout(engine->core->timeout_ns);
}

static void engine_free(struct hv_engine *engine)
{
    hv_rails_close(engine);
    pthread_mutex_destroy(&engine->lock);
    pthread_rwlock_destroy(&engine->device_lock);
    free(engine);
}

static int engine_open(struct hw_engine *core)
{
    int status = hv_api_load();

    if (status)
        return status;

    struct hv_engine *engine = calloc(1, sizeof(*engine));

    if (!engine)
        return hw_no_memory("the verbs engine");
    engine->core = core;
    pthread_rwlock_init(&engine->device_lock, NULL);
    pthread_mutex_init(&engine->lock, NULL);
    TAILQ_INIT(&engine->buffers);
    read_options(engine);
    status = hv_rails_open(engine);
    for (unsigned i = 0; i < engine->rail_count; i++)
        engine->max_mr = hw_min(engine->max_mr, engine->rails[i]->device.max_mr_size);
    engine->ring_size = ring_size(engine);
    if (status || (status = hv_port_monitor_start(engine))) {
        engine_free(engine);
        return status;
    }
    core->priv = engine;
    return HAUL_OK;
}

static void engine_close(struct hw_engine *core)
{
    hv_port_monitor_stop(core->priv);
    hv_buffers_free(core->priv);
    engine_free(core->priv);
}

static bool engine_progress(struct hw_engine *core)
{
    struct hv_engine *engine = core->priv;
    int64_t now = hw_now();
    bool worked = false;

    if (now - engine->listened_at < LISTEN_GAP * engine->rail_count)
        return false;
    for (unsigned i = 0; i < engine->rail_count; i++)
        worked |= hv_rail_dispatch(engine->rails[i], false);
    engine->listened_at = worked ? 0 : hw_now();
    return worked;
}

/* A completion channel may be what ends the sleep, so the next progress must read them all. */
static int64_t engine_arm(struct hw_engine *core)
{
    struct hv_engine *engine = core->priv;
    bool worked = false;

    engine->listened_at = 0;
    for (unsigned i = 0; i < engine->rail_count; i++)
        worked |= hv_rail_dispatch(engine->rails[i], true);
    return worked ? 0 : HW_SLEEP_FOREVER;
}

static int mem_register(struct hw_engine *core, const struct hw_extent *region, void **out)
{
    struct hv_mem *mem = NULL;
    int status = hv_mem_register(core->priv, region, &mem);

    *out = mem;
    return status;
}

static void mem_deregister(struct hw_engine *core, void *mem)
{
    hv_mem_deregister(mem);
}

const struct hw_engine_ops hw_verbs_engine = {
    .name = "verbs",
    .wire_id = 2,
    .options = hv_options,
    .remedy = "install libibverbs1 and ibverbs-providers, and check that ibv_devinfo shows an "
              "active port",
    .has_hardware = true,
    .eager = true,
    .open = engine_open,
    .close = engine_close,
    .progress = engine_progress,
    .arm = engine_arm,
    .describe = hv_describe,
    .metrics = hv_metrics,
    .mem_register = mem_register,
    .mem_deregister = mem_deregister,
    .conn_open = hv_conn_open,
    .conn_message = hv_conn_message,
    .conn_progress = hv_conn_progress,
    .conn_arm = hv_conn_arm,
    .conn_idle = hv_conn_idle,
    .conn_close = hv_conn_close,
    .conn_free = hv_conn_free,
};
