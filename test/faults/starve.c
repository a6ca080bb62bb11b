/*
 * Memory or descriptors run out, at each point of an agent's life in turn. A call may then fail,
 * with a reason, but none may lie, hang or leak, and all must work again once the shortage is over.
 */
#include <fcntl.h>
#include <sys/resource.h>

#include "test/faults/rig/shim.h"
#include "test/faults/rig/steps.h"
#include "test/faults/rig/usage.h"

#define SIZE (64 * KIB)

static struct rlimit plenty;
static bool short_of_something;
static bool suffered;

static void relent(void)
{
    suffered |= shim_relent();
    CHECK(!setrlimit(RLIMIT_NOFILE, &plenty));
    short_of_something = false;
}

static void excuse(int status)
{
    CHECK_THAT(short_of_something, "%s, with nothing short: %s", haul->status_name(status),
               haul->last_error());
    CHECK_THAT(status == HAUL_ERESOURCE || status == HAUL_ENOPATH, "%s: %s",
               haul->status_name(status), haul->last_error());
    CHECK(haul->last_error()[0]);
    suffered = true;
    relent();
}

#define TRY(call)                                                                                  \
    for (int status_; (status_ = (call)) != HAUL_OK;)                                              \
    T_HERE(), excuse(status_)

static const char *impatient(void)
{
    return text_of("timeout=%ums busy_timeout=50ms log_level=error", 300 * t_config.scale);
}

static void be_born(struct side *me, const char *options)
{
    struct haul_region_params data = {sizeof(data), 0, t_at(me->buf, 0), SIZE, "data"};
    struct haul_region_params counter = {sizeof(counter), 0, t_at(me->counter, 0), 8};
    haul_region_t region;

    TRY(t_try_agent("starved", 0, options, &me->agent));
    TRY(haul->region_register(me->agent, &data, &me->region));
    TRY(haul->region_register(me->agent, &counter, &region));
    TRY((me->blob.length = 4 * KIB,
         haul->blob_export(me->agent, NULL, me->blob.data, &me->blob.length)));
}

static STEP(prepare_anyhow)
{
    struct haul_block block = {me->buf->address, me->far.address, SIZE};
    struct haul_xfer_params params = {sizeof(params), 0, (uint32_t)arg, 0, &block, 1};

    TRY(haul->xfer_prepare(me->peer, &params, &me->xfer));
    return 0;
}

static void load(struct side *side, const struct side *other)
{
    if (side->process) {
        side_load(side, other);
        return;
    }
    side->far = other->card;
    TRY(haul->peer_load(side->agent, other->blob.data, other->blob.length, &side->peer));
}

static STEP(post_and_wait)
{
    int status = t_run(me->xfer, T_POST(.flags = HAUL_POST_NOTIFY | HAUL_POST_SIGNAL_SET,
                                        .message = &arg, .message_length = sizeof(arg),
                                        .signal_address = me->far.counter, .signal_value = 1));

    CHECK_THAT(status != HAUL_PENDING, "the transfer hangs");
    return status;
}

static STEP(has_heard)
{
    const struct haul_event *event;

    if (haul->event_next(me->agent, MS, &event) != HAUL_OK)
        return false;

    bool heard = event->message_length == sizeof(arg) && !memcmp(event->message, &arg, sizeof(arg));

    haul->event_free(event);
    return heard;
}

static STEP(has_lost_peer)
{
    return t_peer_info(me->peer).state == HAUL_PEER_LOST;
}

static bool try_transfer(struct side *initiator, struct side *target, uint32_t op)
{
    static int64_t serial;
    struct side *source = op == HAUL_WRITE ? initiator : target;
    bool heard = false;

    ASK(source, fill, ++serial);
    if (ASK(initiator, post_and_wait, serial) != HAUL_OK)
        return false;
    ASK(op == HAUL_WRITE ? target : initiator, expect_filled, serial);
    CHECK_SOON((heard = ASK(target, has_heard, serial)) || ASK(initiator, has_lost_peer, 0));
    return heard;
}

static void transfer(struct side *initiator, struct side *target, uint32_t op)
{
    load(initiator, target);
    ASK(initiator, prepare_anyhow, op);
    /* A failure may still be on its way at the next attempt, and an engine rests after one. */
    for (int attempts = 1; !try_transfer(initiator, target, op); attempts++) {
        CHECK_THAT(attempts < 40, "it does not recover: %s", haul->last_error());
        suffered = true;
        relent();
        t_sleep((2 * MS << (attempts < 7 ? attempts : 7)) * t_config.scale);
        load(initiator, target);
    }
    insist(initiator, call_release, 0);
}

static void live(struct side *me, struct side *partner, const char *options)
{
    be_born(me, options);
    transfer(me, partner, HAUL_WRITE);
    transfer(me, partner, HAUL_READ);
    transfer(partner, me, HAUL_WRITE);
    transfer(partner, me, HAUL_READ);
    insist(me, call_destroy, 0);
    relent();
    insist(partner, call_remove, 0);
}

/* Lives once for each point, until the shortage comes too late to matter. */
static void sweep(void (*squeeze)(long point), long stride)
{
    const char *options = impatient();
    struct side *partner = SIDE_APART("partner", options, .size = SIZE);
    struct side me = {.buf = t_buf(t_memory(), SIZE, 0), .counter = t_buf(t_memory(), 8, 0)};
    long point = 0;

    CHECK(!getrlimit(RLIMIT_NOFILE, &plenty));
    me.card = (struct side_card){me.buf->address, me.counter->address};
    me.blob.data = t_alloc(4 * KIB);
    live(&me, partner, options);

    struct usage before = usage_of(0);

    for (int calm = 0; calm < 2; point += stride) {
        t_deadline(60);
        t_context("short after %ld", point);
        suffered = false;
        short_of_something = true;
        squeeze(point);
        live(&me, partner, options);
        calm = suffered ? 0 : calm + 1;
        CHECK(point < 5000);
        CHECK_SOON(usage_of(0).descriptors <= before.descriptors);
        CHECK_SOON(usage_of(0).threads <= before.threads);
    }
    printf("      %ld points\n", point);
    CHECK(point > 5);
    side_end(partner);
}

static void fail_one_allocation(long point)
{
    shim_fail_after(point, false);
}

static void fail_all_allocations(long point)
{
    shim_fail_after(point, true);
}

/* The limit is on a descriptor's number, so this finds the one past `spare` unused ones. */
static void limit_descriptors(long spare)
{
    struct rlimit limit = {0, plenty.rlim_max};

    while (fcntl((int)limit.rlim_cur, F_GETFD) >= 0 || spare--)
        limit.rlim_cur++;
    CHECK(!setrlimit(RLIMIT_NOFILE, &limit));
}

T_CASE(starve_of_each_allocation)
{
    shim_install();
    sweep(fail_one_allocation, 1);
}

T_CASE(starve_of_all_further_memory)
{
    shim_install();
    sweep(fail_all_allocations, 7);
}

T_CASE(starve_of_descriptors)
{
    sweep(limit_descriptors, 1);
}

static STEP(run_out_of_descriptors)
{
    CHECK(!getrlimit(RLIMIT_NOFILE, &plenty));
    limit_descriptors(0);
    return 0;
}

static STEP(get_descriptors_back)
{
    relent();
    return 0;
}

/* A listener that cannot accept stays readable. */
T_CASE(starve_a_listener)
{
    struct side *caller = SIDE_HERE("caller");
    struct side *starved = SIDE_APART("starved", "log_level=error");

    ASK(starved, run_out_of_descriptors, 0);
    side_load(caller, starved);
    linger();
    CHECK(usage_cpu(starved->process->pid, 200 * MS) < 0.1);
    ASK(starved, get_descriptors_back, 0);
    side_load(caller, starved);
    expect_working(caller, starved);
}
