/* Runs a stage of a check at its initiator, and reports what it finds. */
#include "tools/info/stages.h"

#include <stdlib.h>
#include <string.h>

#include "tools/info/gpu.h"
#include "tools/info/speed.h"
#include "tools/info/verify.h"
#include "tools/info/worker.h"

/* Between GPUs, blocks of this size show the link and not the cost of a block. */
#define GPU_SPEED_BLOCK ((uint64_t)16 << 20)

static struct way *ways; /* by the check's number */
static size_t way_count;

static void take_metric(const struct haul_metric *metric, void *arg)
{
    struct facts *counts = arg;
    uint64_t streams = noted_number(counts, "streams");

    if (same(metric->engine, "verbs") && *metric->rail && same(metric->name, "bytes")) {
        char value[24];

        snprintf(value, sizeof(value), "%llu", (unsigned long long)metric->value);
        facts_add("rail", metric->rail, "bytes", value, counts);
    }
    if (!same(metric->engine, "tcp"))
        return;
    if (same(metric->name, "connections"))
        note_number(counts, "streams", streams + metric->value);
    else if (same(metric->name, "reconnects"))
        note_number(counts, "streams", streams - metric->value);
    else if (same(metric->name, "rail_connections"))
        note_number(counts, "rail_connections", metric->value);
}

static void stage_count(haul_agent_t agent, struct facts *counts)
{
    must(haul->metrics(agent, take_metric, counts), "read the metrics");
}

static void note_path(struct way *way)
{
    uint32_t encryption = way->info.encryption;

    note(&way->found, "path", "%s", way->info.path);
    note(&way->found, "encryption", "%s",
         encryption == HAUL_ENCRYPTION_ON      ? "on"
         : encryption == HAUL_ENCRYPTION_LOCAL ? "local"
                                               : "off");
    note(&way->found, "why", "%s", way->info.why);
}

/* The second write shows the path that stays, after a NIC has failed to reach the memory. */
static void run_connect(struct way *way, struct target *own, const struct facts *order)
{
    static const uint32_t ops[] = {HAUL_WRITE, HAUL_READ, HAUL_WRITE};

    if (!way_open(way, own, order))
        return;
    for (size_t i = 0; i < COUNT(ops); i++)
        if (!way_move(way, way_range(way, ops[i], 2 * SPAN_BYTES, 2 * LARGE_BLOCK), NULL))
            return;
    note_path(way);
}

/* Runs the steps with the way's size of block. Only the `last` such run can say that one passed. */
static bool run_steps(struct way *way, uint64_t span, bool busy, bool last)
{
    static const struct {
        const char *name;
        bool (*run)(struct way *, uint64_t);
    } steps[] = {{"bytes", verify_bytes},
                 {"ordering", verify_ordering},
                 {"busy", verify_busy},
                 {"revocation", verify_revocation}};

    for (size_t i = 0; i < COUNT(steps); i++) {
        if (steps[i].run == verify_busy && !busy)
            continue;
        if (!steps[i].run(way, span)) {
            note(&way->found, steps[i].name, "failed");
            return false;
        }
        if (last)
            note(&way->found, steps[i].name, "passed");
        parent_send(&way->found);
    }
    return true;
}

/* Small blocks may take another path, which then goes through the steps too. */
static void run_verify(struct way *way, const struct facts *order)
{
    bool busy = *noted(order, "busy");
    uint64_t span = verify_span(way);
    const struct haul_xfer_info large = way->info;

    way->block = SMALL_BLOCK;

    uint64_t small_span = span ? verify_span(way) : 0;
    bool differs = small_span && !same(way->info.path, large.path);

    if (differs)
        note(&way->found, "small_path", "%s", way->info.path);
    way->block = LARGE_BLOCK;
    if (!small_span || !run_steps(way, span, busy, !differs))
        return;
    way->block = SMALL_BLOCK;
    if (differs ? run_steps(way, small_span, busy, true) : verify_bytes(way, small_span))
        return;
    note(&way->found, "reason", "with blocks of %d bytes, %s", SMALL_BLOCK,
         noted(&way->found, "reason"));
    if (!differs)
        note(&way->found, "bytes", "failed");
}

static double rail_bytes(const struct facts *counts, const char *rail)
{
    return strtod(facts_get(counts, "rail", rail, "bytes"), NULL);
}

/* Notes as `nics` the rails that have carried more than the odd test write. */
static void note_nics(struct way *way, const struct facts *before, const struct facts *after)
{
    double all = 0;

    FOR_EACH_FACT(at, after)
        all += rail_bytes(after, at->item) - rail_bytes(before, at->item);
    FOR_EACH_FACT(at, after) {
        const char *list = noted(&way->found, "nics");

        if (rail_bytes(after, at->item) - rail_bytes(before, at->item) > all / 100)
            note(&way->found, "nics", "%s%s%s", list, *list ? "," : "", at->item);
    }
}

static void run_speed(struct way *way, const struct facts *order)
{
    struct facts before = {0}, after = {0};
    const struct pool *pool = &way->own->pool;

    way->block = on_gpu(pool->memory) ? GPU_SPEED_BLOCK : LARGE_BLOCK;
    stage_count(way->own->agent, &before);
    if (speed_measure(way, noted_figure(order, "seconds"))) {
        stage_count(way->own->agent, &after);
        note_path(way);
        note_nics(way, &before, &after);
        /* The counter is the agent's, and those with other memory are targets too. */
        if (starts(way->info.path, "tcp/") && pool->memory == MEMORY_HOST)
            note(&way->found, "streams", "%s", noted(&after, "streams"));
        if (*noted(order, "device_copy"))
            note_figure(&way->found, "link_gbyte_per_s", gpu_copy_gbps(pool));
    } else {
        note(&way->found, "speed", "failed");
    }
    facts_free(&before);
    facts_free(&after);
}

/* The tcp engine does without an interface that leads nowhere, so its success proves nothing. */
static void check_rail_was_used(struct way *way, const char *rail)
{
    struct facts counts = {0};

    stage_count(way->own->agent, &counts);
    if (!noted_number(&counts, "rail_connections"))
        way_fail(way, "no connection between the two machines runs through %s", rail);
    facts_free(&counts);
}

void stage_run(struct target *own, const struct facts *order)
{
    size_t number = noted_number(order, "check");
    const char *stage = noted(order, "stage");

    if (number >= way_count) {
        ways = reallocate(ways, number + 1, sizeof(*ways));
        way_count = number + 1;
    }

    struct way *way = &ways[number];

    if (same(stage, "connect"))
        run_connect(way, own, order);
    else if (same(stage, "verify"))
        run_verify(way, order);
    else
        run_speed(way, order);
    if (*noted(order, "interface"))
        check_rail_was_used(way, noted(order, "interface"));
    note(&way->found, "done", "yes");
    parent_send(&way->found);
}
