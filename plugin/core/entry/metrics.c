/*
 * Collects an agent's counters, and writes them as Prometheus text. They are copied into a list
 * first, so that the program's function runs without any lock.
 */
#include <inttypes.h>
#include <stdio.h>

#include "plugin/base/error.h"
#include "plugin/core/entry/report.h"
#include "plugin/core/state/session.h"

struct sample {
    const char *engine;
    char name[48];
    char rail[80];
    char *peer;
    uint64_t value;
};

struct samples {
    struct hw_array list;
    const char *engine; /* the labels of what is added next */
    const char *peer;
    bool failed;
    struct hw_latencies latencies;
};

static void add(const char *name, const char *rail, uint64_t value, void *arg)
{
    struct samples *samples = arg;
    char *peer = strdup(samples->peer);
    struct sample *sample =
        peer ? hw_array_insert(&samples->list, samples->list.count, sizeof(*sample)) : NULL;

    if (!sample) {
        free(peer);
        samples->failed = true;
        return;
    }
    *sample = (struct sample){.engine = samples->engine, .peer = peer, .value = value};
    snprintf(sample->name, sizeof(sample->name), "%s", name);
    snprintf(sample->rail, sizeof(sample->rail), "%s", rail);
}

static void add_stats(struct samples *samples, const char *engine, const char *peer,
                      const struct hw_xfer_stats *stats)
{
    samples->engine = engine;
    samples->peer = peer;
    add("bytes", "", stats->bytes, samples);
    add("transfers", "", stats->transfers, samples);
    add("errors", "", stats->errors, samples);
    add("retries", "", stats->retries, samples);
    add("latency_ns", "", stats->latency_ns, samples);
}

static void add_session(struct samples *samples, struct hw_session *session,
                        struct hw_xfer_stats *totals)
{
    struct hw_xfer_stats sum = {0};

    hw_session_lock(session);
    for (int i = 0; i <= HW_ENGINES; i++) {
        hw_xfer_stats_add(&sum, &session->stats[i]);
        hw_xfer_stats_add(&totals[i], &session->stats[i]);
    }
    if (session->is_initiator)
        hw_latencies_add(&samples->latencies, &hw_initiator_of(session)->latencies);
    sum.retries += session->link.reconnects;
    totals[HW_ENGINES].retries += session->link.reconnects;
    hw_session_unlock(session);
    if (session->is_initiator)
        add_stats(samples, "", session->name, &sum);
}

/* False if a session ended meanwhile. It may then have been counted twice or not at all. */
static bool add_sessions(struct samples *samples, struct hw_agent *agent,
                         struct hw_xfer_stats *totals)
{
    struct hw_peer_table *peer_table = &agent->peer_table;
    struct hw_xfer_stats past[HW_ENGINES + 1];
    struct hw_session *session;

    pthread_mutex_lock(&peer_table->lock);
    memcpy(past, peer_table->past, sizeof(past));
    samples->latencies = peer_table->past_latencies;
    pthread_mutex_unlock(&peer_table->lock);
    memcpy(totals, past, sizeof(past));
    FOR_EACH_SESSION(session, agent, HW_ALL_PEERS)
        add_session(samples, session, totals);
    pthread_mutex_lock(&peer_table->lock);
    bool steady = !memcmp(past, peer_table->past, sizeof(past));

    pthread_mutex_unlock(&peer_table->lock);
    return steady;
}

static void clear(struct samples *samples)
{
    struct sample *list = samples->list.items;

    for (size_t i = 0; i < samples->list.count; i++)
        free(list[i].peer);
    hw_array_free(&samples->list);
}

static int compare(const void *left, const void *right)
{
    const struct sample *a = left;
    const struct sample *b = right;
    int order = strcmp(a->name, b->name);

    order = order ? order : strcmp(a->peer, b->peer);
    order = order ? order : strcmp(a->rail, b->rail);
    return order ? order : strcmp(a->engine, b->engine);
}

/* Peers of one name make one series. */
static void sort_and_merge(struct hw_array *array)
{
    struct sample *list = array->items;
    size_t count = 0;

    qsort(list, array->count, sizeof(*list), compare);
    for (size_t i = 0; i < array->count; i++) {
        if (count && !compare(&list[count - 1], &list[i])) {
            list[count - 1].value += list[i].value;
            free(list[i].peer);
        } else {
            list[count++] = list[i];
        }
    }
    array->count = count;
}

static int collect(struct hw_agent *agent, struct samples *samples)
{
    struct hw_xfer_stats totals[HW_ENGINES + 1];

    while (!add_sessions(samples, agent, totals))
        clear(samples);
    add_stats(samples, "notify", "", &totals[HW_ENGINES]);
    for (int i = 0; i < HW_ENGINES; i++) {
        struct hw_engine_slot *slot = &agent->engines[i];

        add_stats(samples, hw_engine_list[i]->name, "", &totals[i]);
        pthread_mutex_lock(&slot->lock);
        if (slot->open && slot->engine.ops->metrics)
            slot->engine.ops->metrics(&slot->engine, add, samples);
        pthread_mutex_unlock(&slot->lock);
    }
    if (samples->failed || !samples->list.items)
        return hw_no_memory("the counters");
    sort_and_merge(&samples->list);
    return HAUL_OK;
}

/* As in Prometheus, a bucket also counts what the earlier ones do. */
static void report_latencies(const struct hw_latencies *latencies, enum hw_priority priority,
                             haul_metric_fn fn, void *arg)
{
    struct haul_metric metric = {
        sizeof(metric), 0, "latency_bucket", "", "", "", 0, hw_priority_name(priority)};

    for (unsigned bucket = 0; bucket < HW_LATENCY_BUCKETS; bucket++) {
        metric.value += latencies->counts[priority][bucket];
        metric.bound_ns = hw_latency_bound(bucket);
        fn(&metric, arg);
    }
    metric.name = "latency_sum_ns";
    metric.value = latencies->sums_ns[priority];
    metric.bound_ns = 0;
    fn(&metric, arg);
}

int hw_metrics(struct hw_agent *agent, haul_metric_fn fn, void *arg)
{
    struct samples samples = {0};
    int status = collect(agent, &samples);
    const struct sample *list = samples.list.items;

    for (size_t i = 0; i < samples.list.count && !status; i++)
        fn(&(struct haul_metric){sizeof(struct haul_metric), 0, list[i].name, list[i].engine,
                                 list[i].rail, list[i].peer, list[i].value, ""},
           arg);
    for (int priority = 0; priority < HW_PRIORITIES && !status; priority++)
        report_latencies(&samples.latencies, priority, fn, arg);
    clear(&samples);
    return status;
}

struct text_writer {
    struct hw_writer out;
    const char *agent;
    char family[96];
};

static void put_string(struct hw_writer *out, const char *text)
{
    hw_put(out, text, strlen(text));
}

static void put_label(struct hw_writer *out, const char *opening, const char *value)
{
    if (!value[0])
        return;
    put_string(out, opening);
    for (; *value; value++) {
        if (*value == '"' || *value == '\\')
            put_string(out, "\\");
        hw_put(out, value, 1);
    }
    put_string(out, "\"");
}

static void begin_family(struct text_writer *text_writer, const char *family, const char *type)
{
    char text[2 * sizeof(text_writer->family)];

    if (strcmp(family, text_writer->family) == 0)
        return;
    snprintf(text, sizeof(text), "# TYPE %s %s\n", family, type);
    put_string(&text_writer->out, text);
    snprintf(text_writer->family, sizeof(text_writer->family), "%s", family);
}

/* Without floating point, whose decimal mark follows the program's locale. */
static void format_seconds(char text[32], uint64_t ns)
{
    int length = snprintf(text, 32, "%" PRIu64 ".%09" PRIu64, ns / HW_SECOND, ns % HW_SECOND);

    while (text[length - 1] == '0' && text[length - 2] != '.')
        text[--length] = 0;
}

static void put_series(struct text_writer *text_writer, const char *suffix,
                       const struct haul_metric *metric, const char *bound, const char *value)
{
    put_string(&text_writer->out, text_writer->family);
    put_string(&text_writer->out, suffix);
    put_label(&text_writer->out, "{agent=\"", text_writer->agent);
    put_label(&text_writer->out, ",engine=\"", metric->engine);
    put_label(&text_writer->out, ",rail=\"", metric->rail);
    put_label(&text_writer->out, ",peer=\"", metric->peer);
    put_label(&text_writer->out, ",priority=\"", metric->priority);
    put_label(&text_writer->out, ",le=\"", bound);
    put_string(&text_writer->out, "} ");
    put_string(&text_writer->out, value);
    put_string(&text_writer->out, "\n");
}

static void put_latency(struct text_writer *text_writer, const struct haul_metric *metric,
                        const char *value)
{
    char seconds[32];

    begin_family(text_writer, "haulway_latency_seconds", "histogram");
    format_seconds(seconds, metric->bound_ns ? metric->bound_ns : metric->value);
    if (!metric->bound_ns) {
        put_series(text_writer, "_sum", metric, "", seconds);
    } else if (metric->bound_ns < UINT64_MAX) {
        put_series(text_writer, "_bucket", metric, seconds, value);
    } else {
        put_series(text_writer, "_bucket", metric, "+Inf", value);
        put_series(text_writer, "_count", metric, "", value);
    }
}

/* Peers, rails and engines have separate families, so that a sum over one counts nothing twice. */
static void put_metric(const struct haul_metric *metric, void *arg)
{
    struct text_writer *text_writer = arg;
    const char *level = metric->peer[0] ? "peer" : metric->rail[0] ? "rail" : "engine";
    char family[sizeof(text_writer->family)];
    char value[32];

    snprintf(value, sizeof(value), "%" PRIu64, metric->value);
    if (metric->priority[0]) {
        put_latency(text_writer, metric, value);
        return;
    }
    snprintf(family, sizeof(family), "haulway_%s_%s_total", level, metric->name);
    begin_family(text_writer, family, "counter");
    put_series(text_writer, "", metric, "", value);
}

int hw_metrics_text(struct hw_agent *agent, char *buffer, size_t *length)
{
    struct text_writer text_writer = {hw_writer_on(buffer, buffer ? *length : SIZE_MAX),
                                      agent->self.contact.name};
    int status = hw_metrics(agent, put_metric, &text_writer);

    if (status)
        return status;
    hw_put(&text_writer.out, "", 1);
    if (text_writer.out.bad)
        status = hw_fail(HAUL_ESPACE, "the text needs %zu bytes, and the buffer has %zu",
                         text_writer.out.used, *length);
    *length = text_writer.out.used;
    return status;
}
