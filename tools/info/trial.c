/* Times one engine or rail with an agent of its own, and checks the bytes that come back. */
#include "tools/info/trial.h"

#include <stdlib.h>
#include <string.h>

#include "tools/info/agents.h"

#define BLOCK ((size_t)64 << 10)
/* A burst of transfers grows until it lasts this long, and this many round trips more. */
#define BURST_SECONDS 0.1
#define BURST_ROUND_TRIPS 4
/* On a longer path, a burst may be several transfers of the same memory. */
#define SHORT_PATH_US 2000
#define MAX_TRANSFERS 16
/* The rate has settled once it has not risen for this many bytes, or for this long. */
#define SETTLED_BYTES ((size_t)128 << 20)
#define SETTLED_SECONDS 0.6
#define MAX_SECONDS 10

struct way {
    struct trial *trial;
    haul_agent_t agent;
    haul_peer_t peer;
    uint64_t *memory;
    uint64_t remote;
    uint64_t rail_connections;
    size_t burst; /* bytes; it only grows */
};

/* Notes the library's last error as the reason. */
static bool failed(const struct way *way, int status)
{
    if (status)
        snprintf(way->trial->reason, sizeof(way->trial->reason), "%s", haul->last_error());
    return status;
}

/* Its blocks lie in the opposite order at the peer, so that none merge. */
static int prepare(const struct way *way, uint32_t op, size_t bytes, haul_xfer_t *xfer)
{
    struct haul_block blocks[TRIAL_BYTES / BLOCK];
    size_t length = bytes < BLOCK ? bytes : BLOCK;
    const struct haul_xfer_params params = {
        .size = sizeof(params), .op = op, .blocks = blocks, .block_count = bytes / length};

    for (size_t i = 0; i < params.block_count; i++)
        blocks[i] = (struct haul_block){(uintptr_t)way->memory + i * length,
                                        way->remote + TRIAL_BYTES - (i + 1) * BLOCK, length};
    return haul->xfer_prepare(way->peer, &params, xfer);
}

/* Moves that many bytes at once. Returns the seconds that it took, or 0 if it failed. */
static double move(const struct way *way, uint32_t op, size_t bytes)
{
    haul_xfer_t xfers[MAX_TRANSFERS] = {0};
    size_t count = 0;
    int status = HAUL_OK;

    for (size_t left = bytes, size; left && !status; left -= size) {
        size = left < TRIAL_BYTES ? left : TRIAL_BYTES;
        status = prepare(way, op, size, &xfers[count]);
        count += !failed(way, status);
    }

    double start = now();

    for (size_t i = 0; i < count && status >= 0; i++)
        status = haul->xfer_post(xfers[i], NULL);
    for (size_t i = 0; i < count && status >= 0; i++)
        status = haul->xfer_wait(xfers[i], HAUL_FOREVER);

    double took = now() - start;

    way->trial->info.size = sizeof(way->trial->info);
    if (!failed(way, status) && op == HAUL_WRITE)
        haul->xfer_info(xfers[0], &way->trial->info);
    while (count)
        haul->xfer_release(xfers[--count]);
    return status ? 0 : took;
}

/* The least of several, in seconds; or 0 if a transfer failed. */
static double measure_round_trip(const struct way *way)
{
    double least = move(way, HAUL_WRITE, 8);
    double start = now();

    for (int round = 0; least && (round < 3 || now() - start < 0.02); round++) {
        double took = move(way, HAUL_READ, 8);

        least = took < least ? took : least;
    }
    return least;
}

/*
 * TCP and the library take a while to find a path's rate, so this repeats bursts until the rate
 * stops rising. A slow network gets smaller ones. Returns GB/s, or 0 if a transfer failed.
 */
static double measure_rate(struct way *way, uint32_t op)
{
    double round_trip = way->trial->round_trip_us * 1e-6;
    size_t most =
        way->trial->round_trip_us < SHORT_PATH_US ? TRIAL_BYTES : MAX_TRANSFERS * TRIAL_BYTES;
    double start = now(), best = 0, bytes = 0, seconds = 0;

    for (unsigned bursts = 1;; bursts++) {
        double size = (double)way->burst;
        double took = move(way, op, way->burst);

        if (!took)
            return 0;

        /* One round trip passes before the first answer, and is no part of the rate. */
        double flowing = took > 2 * round_trip ? took - round_trip : took / 2;
        bool grows = way->burst < most && took < BURST_SECONDS + BURST_ROUND_TRIPS * round_trip &&
                     (op == HAUL_WRITE || way->burst >= TRIAL_BYTES);

        if (grows || size / flowing > 1.1 * best) {
            best = size / flowing;
            bytes = seconds = 0;
            bursts = 1;
        }
        bytes += size;
        seconds += flowing;
        if (now() - start > MAX_SECONDS ||
            (bursts > 2 && (bytes > SETTLED_BYTES || seconds > SETTLED_SECONDS)))
            return bytes / seconds * 1e-9;
        if (grows)
            way->burst = 4 * way->burst < most ? 4 * way->burst : most;
    }
}

/* Words that look random, so that compression does not make the network seem faster. */
static uint64_t word_at(uint64_t index)
{
    uint64_t word = index * UINT64_C(0x9e3779b97f4a7c15);

    return (word ^ word >> 32) * UINT64_C(0xd6e8feb86659fd93);
}

static void measure(struct way *way)
{
    struct trial *trial = way->trial;
    uint64_t seed = (uint64_t)(now() * 1e9);

    for (size_t i = 0; i < TRIAL_BYTES / sizeof(uint64_t); i++)
        way->memory[i] = word_at(seed + i);
    way->burst = 2 * BLOCK;
    trial->round_trip_us = measure_round_trip(way) * 1e6;
    trial->write_gbps = trial->round_trip_us ? measure_rate(way, HAUL_WRITE) : 0;

    size_t bytes = way->burst < TRIAL_BYTES ? way->burst : TRIAL_BYTES;

    memset(way->memory, 0, bytes);
    trial->read_gbps = trial->write_gbps ? measure_rate(way, HAUL_READ) : 0;
    for (size_t i = 0; i < bytes / sizeof(uint64_t) && !trial->reason[0]; i++)
        if (way->memory[i] != word_at(seed + i))
            snprintf(trial->reason, sizeof(trial->reason), "wrong bytes came back at offset %zu",
                     i * sizeof(uint64_t));
}

static void take_metric(const struct haul_metric *metric, void *arg)
{
    struct way *way = arg;

    if (strcmp(metric->engine, "tcp") != 0)
        return;
    if (!strcmp(metric->name, "connections"))
        way->trial->streams += (unsigned)metric->value;
    else if (!strcmp(metric->name, "reconnects"))
        way->trial->streams -= (unsigned)metric->value;
    else if (!strcmp(metric->name, "rail_connections"))
        way->rail_connections = metric->value;
}

/* The tcp engine does without an interface that leads nowhere, so its success proves nothing. */
static void check_rail_was_used(const struct way *way)
{
    struct trial *trial = way->trial;

    if (!trial->reason[0] && trial->rail && !strcmp(trial->engine, "tcp") && !way->rail_connections)
        snprintf(trial->reason, sizeof(trial->reason), "no address of the peer answers through %s",
                 trial->rail);
}

void trial_run(struct trial *trial, const char *address)
{
    struct haul_option options[7] = {{"engine", trial->engine}, {"devices", trial->rail}};
    size_t count = trial->rail ? 2 : strcmp(trial->engine, "auto") != 0;
    struct way way = {trial};
    struct haul_region_info far = {sizeof(far)};
    haul_region_t region;

    for (size_t i = 0; i < trial->option_count; i++)
        options[count++] = trial->options[i];
    if (failed(&way, agent_open(options, count, &way.agent)))
        return;
    way.memory = allocate(TRIAL_BYTES, 1);

    const struct haul_region_params params = {sizeof(params), 0, way.memory, TRIAL_BYTES};

    if (!failed(&way, haul->region_register(way.agent, &params, &region)) &&
        !failed(&way, haul->peer_connect(way.agent, address, CONNECT_US, &way.peer)) &&
        !failed(&way, haul->peer_lookup(way.peer, TRIAL_REGION, CONNECT_US, &far))) {
        way.remote = far.address;
        measure(&way);
        failed(&way, haul->metrics(way.agent, take_metric, &way));
        check_rail_was_used(&way);
    }
    agent_close(way.agent);
    free(way.memory);
}
