/* Orders: how the initiator gives them, and how the target carries them out. */
#include <stdlib.h>

#include "bench/tool/baseline.h"
#include "bench/tool/growth.h"

#define READY 1

void give_order(const struct end *end, enum order order, uint64_t argument)
{
    control_put(end->control, argument << 8 | order);
    if (control_get(end->control) != READY)
        die("the target is out of step");
}

void order_scene(const struct end *end, enum scene scene, struct shape shape)
{
    give_order(end, ORDER_SCENE, scene);
    control_put(end->control, shape.blocks);
    control_put(end->control, shape.bytes);
}

void put_job(int control, const struct job *job)
{
    const uint64_t words[] = {job->mode,        job->op == HAUL_READ, job->shape.blocks,
                              job->shape.bytes, job->layers,          job->memory,
                              job->gpu};

    for (size_t i = 0; i < COUNT(words); i++)
        control_put(control, words[i]);
}

static struct job get_job(int control)
{
    struct job job;

    job.mode = control_get_bounded(control, MODE_COUNT - 1);
    job.op = control_get_bounded(control, 1) ? HAUL_READ : HAUL_WRITE;
    job.shape.blocks = control_get_bounded(control, HAUL_MAX_BLOCKS);
    job.shape.bytes = control_get(control);
    job.layers = control_get(control);
    job.memory = control_get_bounded(control, MEMORY_COUNT - 1);
    job.gpu = (int)control_get_bounded(control, MAX_GPU);
    if (!job.shape.blocks || !job.shape.bytes || !job.layers || job.shape.blocks % job.layers ||
        job.shape.bytes > MAX_SHAPE_BYTES / job.shape.blocks)
        die("the initiator asked for an impossible shape");
    return job;
}

static uint64_t answer_signals(struct end *end, uint64_t rounds, bool check)
{
    const struct haul_xfer_params empty = {.size = sizeof(empty), .op = HAUL_WRITE};
    const struct haul_post_params post = signal_params(end);
    uint64_t bad = 0;
    haul_xfer_t answer;

    must(haul->xfer_prepare(end->peer, &empty, &answer), "prepare the answer");
    for (uint64_t round = 0; round < rounds; round++) {
        await_signal(end);
        if (check)
            bad += end_check(end);
        if (must(haul->xfer_post(answer, &post), "post the answer") == HAUL_PENDING)
            await_xfer(end, answer);
    }
    must(haul->xfer_release(answer), "release the answer");
    return bad;
}

static uint64_t answer(struct end *end, uint64_t rounds, bool check)
{
    uint64_t bad = 0;

    if (end->job.mode == MODE_SIGNAL)
        return answer_signals(end, rounds, check);
    for (uint64_t round = 0; round < rounds; round++) {
        const struct haul_event *event = await_notification(end);

        if (check)
            bad += end_check(end);
        send_notification(end, event->peer, event->message, event->message_length);
        haul->event_free(event);
    }
    return bad;
}

static void echo(const struct end *end)
{
    for (bool last = false; !last;) {
        const struct haul_event *event = await_notification(end);

        send_notification(end, event->peer, event->message, event->message_length);
        last = event->message_length == 0;
        haul->event_free(event);
    }
}

/* The messages of all rounds of one order are consecutive parts of the pattern. */
static uint64_t receive(const struct end *end, uint64_t rounds)
{
    const struct shape shape = end->job.shape;
    char *expected = allocate(shape.bytes, 1);
    uint64_t bad = 0, position = 0;

    for (uint64_t round = 0; round < rounds; round++) {
        for (uint64_t left = shape.blocks; left--; position += shape.bytes) {
            const struct haul_event *event = await_notification(end);

            pattern(expected, position, shape.bytes, 0);
            bad += event->message_length == shape.bytes
                       ? count_differences(event->message, expected, shape.bytes)
                       : shape.bytes;
            if (!left)
                send_notification(end, event->peer, "", 0);
            haul->event_free(event);
        }
    }
    free(expected);
    return bad;
}

void require_leases(void)
{
    if (haul->size <= offsetof(struct haul_api, lease_revoke))
        die("the library's release, %s, has no leases", haul->release);
}

static void open_leases(struct end *end, uint64_t count)
{
    struct haul_lease_params params = {sizeof(params), .duration_us = HAUL_FOREVER};

    require_leases();
    while (count--) {
        params.id = ++end->leases;
        must(haul->lease_open(end->agent, &params, NULL), "open a lease");
    }
}

static uint64_t time_revocation(const struct end *end)
{
    haul->event_free(await_notification(end));

    double start = now();

    must(haul->lease_revoke(end->agent, end->leases, 10000000), "revoke the lease");
    return (uint64_t)((now() - start) * 1e9);
}

/* The part of an order that comes before READY, and is not timed. */
static void get_ready(struct end *end, enum order order, uint64_t argument)
{
    if (order == ORDER_CLOSE)
        end_close(end);
    else if (order == ORDER_REFILL)
        end_refill(end);
    else if (order == ORDER_TCP)
        tcp_baseline_ready(end);
    else if (order == ORDER_LEASE)
        open_leases(end, argument);
}

static void obey(struct end *end, enum order order, uint64_t argument)
{
    if (order == ORDER_OPEN) {
        struct job job = get_job(end->control);

        end_open(end, &job);
    } else if (order == ORDER_ANSWER) {
        answer(end, argument, false);
    } else if (order == ORDER_CHECK) {
        control_put(end->control, answer(end, 1, true));
    } else if (order == ORDER_ECHO) {
        echo(end);
        control_put(end->control, argument ? end_check(end) : 0);
    } else if (order == ORDER_RECEIVE) {
        control_put(end->control, receive(end, argument));
    } else if (order == ORDER_TCP) {
        while (argument--)
            tcp_baseline_round(end);
    } else if (order == ORDER_SCENE) {
        play_scene(end, argument);
    } else if (order == ORDER_REVOKE) {
        control_put(end->control, time_revocation(end));
    }
}

static bool fits(const struct end *end, uint64_t order)
{
    /* Only a target that the initiator started has its flags. */
    if (order == ORDER_SCENE)
        return flags.mode == MODE_GROWTH;
    if (!end->job.layers)
        return order == ORDER_QUIT || order == ORDER_OPEN;
    if (end->job.mode == MODE_NOTIFY_RATE)
        return order == ORDER_CLOSE || order == ORDER_RECEIVE;
    if (order == ORDER_LEASE || order == ORDER_REVOKE)
        return end->job.mode == MODE_LEASE;
    return order >= ORDER_CLOSE && order <= ORDER_TCP;
}

void run_target(int control)
{
    struct end end = {.control = control, .target = true, .agent = target_agent(control)};
    uint64_t order;

    do {
        uint64_t word = control_get(control);

        order = word & 0xff;
        if (!fits(&end, order))
            die("the initiator is out of step");
        get_ready(&end, order, word >> 8);
        control_put(control, READY);
        obey(&end, order, word >> 8);
    } while (order != ORDER_QUIT);
    agent_close(end.agent);
}
