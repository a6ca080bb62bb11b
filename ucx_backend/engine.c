/* The UCX engine's table of operations, and those that concern all its connections. */
#include <stdlib.h>

#include "plugin/base/text.h"
#include "plugin/engine/builtin.h"
#include "ucx_backend/options.h"
#include "ucx_backend/ucx.h"

static const char *const counter_names[UCX_COUNTERS] = {
    [UCX_MESSAGES_SENT] = "messages_sent",       [UCX_MESSAGES_RECEIVED] = "messages_received",
    [UCX_MESSAGES_DROPPED] = "messages_dropped", [UCX_RMA_OPERATIONS] = "rma_operations",
    [UCX_RMA_FLUSHES] = "rma_flushes",           [UCX_ENDPOINTS] = "endpoints",
    [UCX_ENDPOINT_ERRORS] = "endpoint_errors",   [UCX_WAKES_RECEIVED] = "wakes_received",
};

#define FOR_EACH_WORKER(worker, context)                                                           \
    for (struct ucx_worker * _Atomic *(worker) = (context)->workers;                               \
         (worker) < (context)->workers + HW_COUNT((context)->workers); (worker)++)

/*
 * UCX's TCP transport opens ports that check no caller, and encrypts nothing. So it is used only if
 * the option `engine` names UCX, and to call a peer only if either end rules the TCP engine out.
 */
static void decide_on_tcp(struct ucx_engine *ucx)
{
    const char *engines = hw_option_text(ucx->core->options, "engine");
    bool named = hw_list_has(engines, "ucx");
    bool has_tcp_engine = (hw_list_has(engines, "auto") || hw_list_has(engines, "tcp")) &&
                          !hw_list_has(hw_option_text(ucx->core->options, "disable"), "tcp/staged");

    ucx->may_use_tcp[false] = named;
    ucx->may_use_tcp[true] = named && !has_tcp_engine;
}

/*
 * Opens a context to check that UCX can start. If no device is up yet, it uses loopback; nothing
 * listens until there is a worker.
 */
static int open_first_context(struct ucx_engine *ucx, const struct ucx_devices *devices)
{
    static const struct ucx_devices loopback = {"lo"};
    ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
    struct ucx_context *context;
    int status = hw_ucx_context_get(ucx, devices->list[0] ? devices : &loopback, &context);

    if (!status && !ucx->may_use_tcp[false] && !context->has_rdma)
        status = hw_fail(HAUL_ENOPATH, "it can use none of the RDMA ports %s", devices->list);
    if (!status)
        ucx->gpu_rma = ucx_at_least(1, 22) && !hw_ucx.ucp_context_query(context->handle, &attr) &&
                       attr.memory_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA);
    return status;
}

static void destroy(struct ucx_engine *ucx)
{
    struct ucx_context *older;

    hw_ucx_enter();
    for (struct ucx_context *context = ucx->contexts; context; context = older) {
        older = context->older;
        FOR_EACH_WORKER(worker, context)
            if (*worker)
                hw_ucx_worker_destroy(*worker);
        hw_ucx.ucp_cleanup(context->handle);
        free(context);
    }
    if (ucx->packed)
        hw_ucx.ucp_dt_destroy(ucx->packed);
    hw_ucx_leave();
    pthread_mutex_destroy(&ucx->start_lock);
    pthread_mutex_destroy(&ucx->memory_lock);
    free(ucx);
}

static int engine_open(struct hw_engine *engine)
{
    struct ucx_engine *ucx = calloc(1, sizeof(*ucx));
    struct ucx_devices devices;
    sigset_t saved;

    if (!ucx)
        return hw_no_memory("the UCX engine");
    ucx->core = engine;
    ucx->window = (uint64_t)hw_option_number(engine->options, "ucx_window");
    pthread_mutex_init(&ucx->memory_lock, NULL);
    pthread_mutex_init(&ucx->start_lock, NULL);
    decide_on_tcp(ucx);
    hw_ucx_enter_masked(&saved);
    int status = hw_ucx_check_descriptors(UCX_START_DESCRIPTORS);

    if (!status)
        status = hw_ucx_devices_choose(engine->options, NULL, ucx->may_use_tcp[false], &devices);
    if (!status)
        status = hw_ucx_load();
    if (!status)
        status = hw_ucx_packed_create(&ucx->packed);
    if (!status)
        status = open_first_context(ucx, &devices);
    hw_ucx_leave_masked(&saved);
    if (status)
        destroy(ucx);
    else
        engine->priv = ucx;
    return status;
}

static void engine_close(struct hw_engine *engine)
{
    destroy(engine->priv);
}

static bool engine_progress(struct hw_engine *engine)
{
    struct ucx_engine *ucx = engine->priv;
    bool worked = false;

    UCX_FOR_EACH_CONTEXT(context, ucx)
        FOR_EACH_WORKER(worker, context)
            if (*worker)
                worked |= hw_ucx_worker_progress(*worker);
    return worked;
}

static int64_t engine_arm(struct hw_engine *engine)
{
    struct ucx_engine *ucx = engine->priv;
    uint64_t sleep = HW_SLEEP_FOREVER;

    UCX_FOR_EACH_CONTEXT(context, ucx)
        FOR_EACH_WORKER(worker, context)
            if (*worker && sleep)
                sleep = hw_min(sleep, (uint64_t)hw_ucx_worker_arm(*worker));
    return (int64_t)sleep;
}

static void describe(struct hw_engine *engine, const struct hw_facts *facts)
{
    struct ucx_engine *ucx = engine->priv;
    const struct ucx_context *newest = ucx->contexts;

    hw_fact(facts, "engine", "ucx", "version", "%u.%u.%u", hw_ucx.major, hw_ucx.minor,
            hw_ucx.release);
    hw_fact(facts, "engine", "ucx", "transports", "%s", newest->transports);
    hw_fact(facts, "engine", "ucx", "gpu_rma", "%s", ucx->gpu_rma ? "yes" : "no");
}

static void metrics(struct hw_engine *engine, hw_metric_fn fn, void *arg)
{
    struct ucx_engine *ucx = engine->priv;

    for (int i = 0; i < UCX_COUNTERS; i++)
        fn(counter_names[i], "", ucx->counters[i], arg);
}

const struct hw_engine_ops hw_ucx_engine = {
    .name = "ucx",
    .wire_id = 3,
    .options = ucx_options,
    .remedy =
        "without RDMA, set engine=ucx at both ends, or stay with the tcp engine. If that fails "
        "too, check the option devices, the UCX_* variables, and that libucx0 is 1.13 or later",
    .open = engine_open,
    .close = engine_close,
    .progress = engine_progress,
    .arm = engine_arm,
    .describe = describe,
    .metrics = metrics,
    .mem_register = hw_ucx_mem_register,
    .mem_deregister = hw_ucx_mem_deregister,
    .conn_open = hw_ucx_conn_open,
    .conn_message = hw_ucx_conn_message,
    .conn_progress = hw_ucx_conn_progress,
    .conn_arm = hw_ucx_conn_arm,
    .conn_idle = hw_ucx_conn_idle,
    .conn_close = hw_ucx_conn_close,
    .conn_free = hw_ucx_conn_free,
};
