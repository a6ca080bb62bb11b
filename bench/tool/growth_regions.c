/* The growth cases with many regions. Where a target takes part, its CPU time counts too. */
#include <inttypes.h>
#include <stdlib.h>

#include "bench/tool/growth.h"

/* Block i goes from our slot i to the target's, which is a region of its own. */
struct writes {
    struct trial *trial;
    const struct end *end;
    struct slots slots;
    haul_peer_t peer;
    struct haul_block *blocks;
    haul_xfer_t *xfers;
    uint64_t xfer_count;
};

static uint64_t ask(const struct writes *writes, enum step step)
{
    control_put(writes->end->control, step);
    return control_get(writes->end->control);
}

static double cpu_of_both(const struct writes *writes)
{
    return (double)ask(writes, STEP_CLOCK) * 1e-9 + cpu_seconds();
}

static struct slots open_source(const struct trial *trial)
{
    return slots_open(trial_agent(trial->ends, 0, true), flags.memory, trial->shape, true);
}

static struct writes writes_open(struct trial *trial)
{
    const struct shape shape = trial->shape;
    struct writes writes = {.trial = trial,
                            .end = trial->ends,
                            .slots = open_source(trial),
                            .blocks = allocate(shape.blocks, sizeof(struct haul_block)),
                            .xfers = allocate(shape.blocks, sizeof(haul_xfer_t))};
    size_t length;

    slots_register_whole(&writes.slots);
    order_scene(writes.end, SCENE_REGIONS, shape);

    void *blob = control_get_bytes(writes.end->control, &length);
    uint64_t base = control_get(writes.end->control);

    writes.peer = connect_to(writes.slots.agent, blob, length);
    free(blob);
    for (uint64_t i = 0; i < shape.blocks; i++)
        writes.blocks[i] = (struct haul_block){(uintptr_t)slot_address(&writes.slots, i),
                                               base + i * shape.bytes, shape.bytes};
    return writes;
}

/* `count` is 1, or the number of slots. */
static void writes_prepare(struct writes *writes, uint64_t count)
{
    uint64_t each = writes->trial->shape.blocks / count;

    for (uint64_t i = 0; i < count; i++)
        writes->xfers[i] = prepare_write(writes->peer, &writes->blocks[i * each], each);
    writes->xfer_count = count;
}

static void writes_run(const struct writes *writes)
{
    for (uint64_t i = 0; i < writes->xfer_count; i++)
        must(haul->xfer_post(writes->xfers[i], NULL), "post the transfer");
    for (uint64_t i = 0; i < writes->xfer_count; i++)
        await_xfer(writes->end, writes->xfers[i]);
    must(haul->xfer_info(writes->xfers[0], &writes->trial->info), "ask for the path");
}

static void writes_check_and_close(struct writes *writes)
{
    writes->trial->bad_bytes = ask(writes, STEP_CHECK);
    slots_close(&writes->slots);
    ask(writes, STEP_END);
    free(writes->blocks);
    free(writes->xfers);
}

static void time_first_posts(struct trial *trial, uint64_t transfers)
{
    struct writes writes = writes_open(trial);

    writes_prepare(&writes, transfers);

    double start = cpu_of_both(&writes);

    writes_run(&writes);
    trial->seconds = cpu_of_both(&writes) - start;
    writes_check_and_close(&writes);
}

void trial_first_post(struct trial *trial)
{
    time_first_posts(trial, 1);
}

void trial_transfer_each(struct trial *trial)
{
    time_first_posts(trial, trial->shape.blocks);
}

void trial_prepare_inside(struct trial *trial)
{
    struct writes writes = writes_open(trial);

    slots_register_each(&writes.slots, false);

    double start = cpu_seconds();

    writes_prepare(&writes, trial->shape.blocks);
    trial->seconds = cpu_seconds() - start;
    writes_run(&writes);
    writes_check_and_close(&writes);
}

static void check_revoked(haul_xfer_t xfer)
{
    int status = haul->xfer_post(xfer, NULL);

    if (status == HAUL_PENDING)
        status = haul->xfer_wait(xfer, HAUL_FOREVER);
    if (status != HAUL_EREVOKED)
        die("a write to a withdrawn region gave %s", haul->status_name(status));
}

void trial_withdraw(struct trial *trial)
{
    struct writes writes = writes_open(trial);

    writes_prepare(&writes, trial->shape.blocks);
    writes_run(&writes);

    double start = cpu_of_both(&writes);

    ask(&writes, STEP_DEREGISTER);
    /* Withdrawals arrive in order, so once the last has taken effect here, all have. */
    check_revoked(writes.xfers[writes.xfer_count - 1]);
    trial->seconds = cpu_of_both(&writes) - start;
    for (uint64_t i = 0; i < writes.xfer_count; i++)
        check_revoked(writes.xfers[i]);
    writes_check_and_close(&writes);
}

void trial_register_named(struct trial *trial)
{
    struct slots slots = open_source(trial);
    double start = cpu_seconds();

    slots_register_each(&slots, true);
    trial->seconds = cpu_seconds() - start;
    for (uint64_t i = 0; i < trial->shape.blocks; i++) {
        struct haul_region_info info = {.size = sizeof(info)};
        haul_region_t twin;

        must(haul->region_info(slots.regions[i], &info), "ask about a region");

        const struct haul_region_params same = {.size = sizeof(same),
                                                .address = slot_address(&slots, i),
                                                .length = info.length,
                                                .name = info.name};

        if (haul->region_register(slots.agent, &same, &twin) == HAUL_OK)
            die("the name of region %" PRIu64 " was given out twice", i);
    }
    slots_close(&slots);
}

void trial_deregister(struct trial *trial)
{
    struct slots slots = open_source(trial);

    slots_register_each(&slots, true);

    double start = cpu_seconds();

    slots_deregister_each(&slots);
    trial->seconds = cpu_seconds() - start;
    for (uint64_t i = 0; i < trial->shape.blocks; i++) {
        struct haul_region_info info = {.size = sizeof(info)};

        if (haul->region_info(slots.regions[i], &info) != HAUL_ESTALE)
            die("region %" PRIu64 " outlived its deregistration", i);
    }
    slots_close(&slots);
}
