/* The TCP engine's options and its table of operations. */
#include <stdlib.h>

#include "plugin/base/cpus.h"
#include "plugin/engine/builtin.h"
#include "tcp_backend/tcp.h"

#define MAX_AUTO 8

static const struct hw_option_def options[] = {
    {"compression", HW_OPTION_CHOICE, "auto",
     "compress floating-point values on TCP without loss: while the network is the limit, always "
     "or never",
     "auto,on,off"},
    {"encryption", HW_OPTION_BOOL, "on",
     "encrypt the data of the TCP engine; off counts only if both ends say so"},
    {"tcp_streams", HW_OPTION_NUMBER, "auto", "connections that carry a large transfer to one peer",
     "auto", 1, TCP_MAX_STREAMS},
    {"tcp_threads", HW_OPTION_NUMBER, "auto",
     "threads that send and receive large blocks, for all peers together", "auto", 0,
     HW_MAX_WORKERS},
    {0},
};

static const char *const counter_names[TCP_COUNTERS] = {
    [TCP_CONNECTIONS] = "connections",
    [TCP_RECONNECTS] = "reconnects",
    [TCP_RAIL_CONNECTIONS] = "rail_connections",
    [TCP_DIRECT_BYTES] = "direct_bytes",
    [TCP_THREAD_BYTES] = "thread_bytes",
    [TCP_DAMAGED_RECORDS] = "damaged_records",
    [TCP_COMPRESSION_INPUT_BYTES] = "compression_input_bytes",
    [TCP_COMPRESSION_OUTPUT_BYTES] = "compression_output_bytes",
    [TCP_DECOMPRESSION_INPUT_BYTES] = "decompression_input_bytes",
    [TCP_DECOMPRESSION_OUTPUT_BYTES] = "decompression_output_bytes",
};

/*
 * The engine's threads and the progress thread together take half the CPUs. A single one would gain
 * nothing.
 */
static unsigned auto_threads(void)
{
    unsigned half = hw_cpu_count() / 2;

    return half < 2 ? 0 : (unsigned)hw_min(hw_max(half - 1, 2), MAX_AUTO);
}

static int engine_open(struct hw_engine *engine)
{
    int status = nt_crypto_check();

    if (status)
        return status;

    struct tcp_engine *tcp = calloc(1, sizeof(*tcp));
    int64_t streams = hw_option_number(engine->options, "tcp_streams");
    int64_t threads = hw_option_number(engine->options, "tcp_threads");
    unsigned automatic = auto_threads();

    if (!tcp)
        return hw_no_memory("the TCP engine");
    tcp->core = engine;
    tcp->plain = !hw_option_number(engine->options, "encryption");
    tcp->compression = (enum tcp_compression_mode)hw_option_number(engine->options, "compression");
    tcp->coder = hw_coder_fastest();
    tcp->devices = hw_option_text(engine->options, "devices");
    /* With two streams each, a thread has work while core is between one stream's payloads. */
    tcp->min_streams = streams > 0 ? (unsigned)streams : (unsigned)hw_max(2 * automatic, 1);
    tcp->max_streams = streams > 0 ? (unsigned)streams : TCP_MAX_STREAMS;
    hw_tcp_threads_init(&tcp->threads, threads >= 0 ? (unsigned)threads : automatic);
    engine->priv = tcp;
    return HAUL_OK;
}

static void engine_close(struct hw_engine *engine)
{
    struct tcp_engine *tcp = engine->priv;

    hw_tcp_threads_destroy(&tcp->threads);
    free(tcp);
}

static void describe(struct hw_engine *engine, const struct hw_facts *facts)
{
    const struct tcp_engine *tcp = engine->priv;

    hw_fact(facts, "engine", "tcp", "coder", "%s", tcp->coder->name);
    hw_fact(facts, "engine", "tcp", "streams", "%u", tcp->min_streams);
    hw_fact(facts, "engine", "tcp", "max_streams", "%u", tcp->max_streams);
    hw_fact(facts, "engine", "tcp", "threads", "%u", tcp->threads.queue.max_threads);
}

static void metrics(struct hw_engine *engine, hw_metric_fn fn, void *arg)
{
    struct tcp_engine *tcp = engine->priv;

    for (int i = 0; i < TCP_COUNTERS; i++)
        fn(counter_names[i], "", tcp->counters[i], arg);
}

const struct hw_engine_ops hw_tcp_engine = {
    .name = "tcp",
    .wire_id = 4,
    .options = options,
    .remedy = "install libssl-dev, and build Haulway again",
    .open = engine_open,
    .close = engine_close,
    .describe = describe,
    .metrics = metrics,
    .conn_open = hw_tcp_conn_open,
    .conn_message = hw_tcp_conn_message,
    .conn_accept = hw_tcp_conn_accept,
    .conn_progress = hw_tcp_conn_progress,
    .conn_arm = hw_tcp_conn_arm,
    .conn_idle = hw_tcp_conn_idle,
    .conn_close = hw_tcp_conn_close,
    .conn_free = hw_tcp_conn_free,
};
