/* What both ends of a growth trial have: an agent, a pool of slots, and writes between them. */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "bench/tool/growth.h"

struct slots slots_open(haul_agent_t agent, enum memory memory, struct shape shape, bool source)
{
    struct slots slots = {agent, pool_open(memory, 0, shape.blocks * shape.bytes), shape,
                          allocate(shape.blocks, sizeof(haul_region_t))};

    pattern(slots.pool.base, 0, slots.pool.size, source ? 0 : 0xff);
    return slots;
}

void slots_close(struct slots *slots)
{
    agent_close(slots->agent);
    pool_close(&slots->pool);
    free(slots->regions);
}

char *slot_address(const struct slots *slots, uint64_t index)
{
    return slots->pool.base + index * slots->shape.bytes;
}

static haul_region_t add_region(haul_agent_t agent, void *address, uint64_t length,
                                const char *name)
{
    const struct haul_region_params params = {
        .size = sizeof(params), .address = address, .length = length, .name = name};
    haul_region_t region;

    must(haul->region_register(agent, &params, &region), "register a region");
    return region;
}

void slots_register_each(struct slots *slots, bool named)
{
    char name[64];

    for (uint64_t i = 0; i < slots->shape.blocks; i++) {
        if (named)
            snprintf(name, sizeof(name), "model.layers.%" PRIu64 ".weight", i);
        slots->regions[i] = add_region(slots->agent, slot_address(slots, i), slots->shape.bytes,
                                       named ? name : NULL);
    }
}

void slots_register_whole(const struct slots *slots)
{
    add_region(slots->agent, slots->pool.base, slots->pool.size, NULL);
}

void slots_deregister_each(const struct slots *slots)
{
    for (uint64_t i = 0; i < slots->shape.blocks; i++)
        region_close(slots->regions[i]);
}

uint64_t slots_check(const struct slots *slots)
{
    char *expected = allocate(slots->pool.size, 1);

    pattern(expected, 0, slots->pool.size, 0);

    uint64_t bad = count_differences(slots->pool.base, expected, slots->pool.size);

    free(expected);
    return bad;
}

double cpu_seconds(void)
{
    struct timespec time;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

haul_peer_t connect_to(haul_agent_t agent, const void *blob, size_t length)
{
    struct haul_peer_info info = {.size = sizeof(info)};
    haul_peer_t peer;

    must(haul->peer_load(agent, blob, length, &peer), "load the other end's blob");
    for (;; usleep(POLL_INTERVAL_US)) {
        must(haul->peer_info(peer, &info), "ask about the peer");
        if (info.state == HAUL_PEER_LOST)
            die("cannot connect to the target: %s", info.reason);
        if (info.state == HAUL_PEER_CONNECTED)
            return peer;
    }
}

haul_xfer_t prepare_write(haul_peer_t peer, const struct haul_block *blocks, uint64_t count)
{
    const struct haul_xfer_params params = {.size = sizeof(params),
                                            .flags = flags.xfer_flags,
                                            .op = HAUL_WRITE,
                                            .sm_budget = flags.sm_budget,
                                            .blocks = blocks,
                                            .block_count = count};
    haul_xfer_t xfer;

    must(haul->xfer_prepare(peer, &params, &xfer), "prepare the transfer");
    return xfer;
}
