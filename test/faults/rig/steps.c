/* The steps that many cases ask a side to take. */
#include "test/faults/rig/steps.h"

#include <dlfcn.h>
#include <grp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#define NOBODY 65534

STEP(prepare_whole)
{
    struct haul_block block = {me->buf->address, me->far.address, me->buf->size};

    me->xfer = t_prepare(me->peer, (uint32_t)arg, &block, 1);
    return 0;
}

STEP(prepare_endless)
{
    bool gpu = t_config.local == T_CUDA && t_config.remote == T_CUDA;
    size_t count = t_scaled(gpu ? 1 << 22 : 1 << 18);
    struct haul_block *blocks = malloc(count * sizeof(*blocks));

    CHECK(blocks);
    for (size_t i = 0; i < count; i++)
        blocks[i] = (struct haul_block){me->buf->address, me->far.address, me->buf->size};
    me->xfer = t_prepare(me->peer, (uint32_t)arg, blocks, count);
    free(blocks);
    return 0;
}

STEP(post)
{
    return haul->xfer_post(me->xfer, T_POST(.flags = HAUL_POST_NOTIFY | HAUL_POST_SIGNAL_ADD,
                                            .message = "done", .message_length = 4,
                                            .signal_address = me->far.counter, .signal_value = 1));
}

STEP(finish)
{
    return haul->xfer_wait(me->xfer, t_timeout());
}

STEP(expect_end)
{
    CHECK_STATUS(haul->xfer_wait(me->xfer, t_timeout()), arg);
    return 0;
}

STEP(move_whole)
{
    struct haul_block block = {me->buf->address, me->far.address, me->buf->size};
    haul_xfer_t xfer = t_prepare(me->peer, (uint32_t)arg, &block, 1);

    CHECK_OK(t_run(xfer, NULL));
    CHECK_OK(haul->xfer_release(xfer));
    return 0;
}

STEP(progress)
{
    return haul->xfer_check(me->xfer);
}

STEP(call_cancel)
{
    return haul->xfer_cancel(me->xfer);
}

STEP(call_release)
{
    return haul->xfer_release(me->xfer);
}

STEP(call_deregister)
{
    return haul->region_deregister(me->region);
}

STEP(call_remove)
{
    return haul->peer_remove(me->peer);
}

STEP(call_destroy)
{
    return haul->agent_destroy(me->agent);
}

STEP(call_revoke)
{
    return haul->peer_revoke(me->agent, (uint64_t)arg);
}

void insist(struct side *side, step_fn *call, int64_t arg)
{
    int64_t status;

    CHECK_SOON((status = ASK(side, call, arg)) != HAUL_EBUSY);
    CHECK_STATUS(status, HAUL_OK);
}

STEP(fill)
{
    t_fill(me->buf, (uint64_t)arg);
    return 0;
}

STEP(expect_filled)
{
    CHECK_FILLED(me->buf, (uint64_t)arg);
    return 0;
}

/* Looks at memory that a transfer may be writing, which is no race that anyone should report. */
__attribute__((no_sanitize("thread"))) static uint64_t peek(const struct t_buf *buf, size_t offset)
{
    uint64_t word;

    if (buf->kind != T_CUDA)
        return *(volatile uint64_t *)t_at(buf, offset);
    t_read(buf, offset, &word, sizeof(word));
    return word;
}

static bool word_is(const struct t_buf *buf, size_t offset, uint64_t seed)
{
    uint64_t word;

    t_pattern(&word, sizeof(word), seed, offset);
    return peek(buf, offset) == word;
}

STEP(expect_free_of)
{
    size_t stride = me->buf->kind == T_CUDA ? 4 * KIB : 64;

    for (size_t offset = 0; offset < me->buf->size; offset += stride)
        if (word_is(me->buf, offset, (uint64_t)arg))
            FAIL("offset %zu holds bytes that were read after the transfer was stopped", offset);
    return 0;
}

STEP(ends_with)
{
    return word_is(me->buf, me->buf->size - sizeof(uint64_t), (uint64_t)arg);
}

STEP(unmap)
{
    t_buf_free(me->buf);
    return 0;
}

STEP(expect_unannounced)
{
    const struct haul_event *event;

    while (haul->event_next(me->agent, 0, &event) == HAUL_OK) {
        CHECK(event->type != HAUL_EVENT_NOTIFICATION);
        haul->event_free(event);
    }
    CHECK_EQ(peek(me->counter, 0), 0);
    return 0;
}

STEP(expect_done)
{
    const struct haul_event *event = await_event(me->agent, HAUL_EVENT_NOTIFICATION);

    CHECK_STR(event->message, "done");
    return (int64_t)event->peer;
}

STEP(become_nobody)
{
    CHECK(!setgroups(0, NULL) && !setgid(NOBODY) && !setuid(NOBODY));
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    return 0;
}

STEP(expect_no_event)
{
    EXPECT_NO_EVENT(me->agent, 0);
    return 0;
}

STEP(expect_only)
{
    CHECK_EQ(t_counter(me->agent, me->counter, 0), arg);
    EXPECT_NO_EVENT(me->agent, 0);
    return 0;
}

STEP(say_done)
{
    CHECK_OK(haul->notify(me->peer, "done", 4));
    return 0;
}

/*
 * The blocks of an endless transfer overlap, and the TCP engine's threads fill them side by side.
 * That is allowed, so ThreadSanitizer is told. Without threads it keeps watching this memory.
 */
STEP(allow_overlapping_access)
{
    void (*allow)(const char *, int, const volatile void *, size_t, const char *) =
        dlsym(RTLD_DEFAULT, "AnnotateBenignRaceSized");

    if (allow && (!strcmp(t_config.engine, "tcp") || !strcmp(t_config.engine, "auto")) &&
        !strstr(t_config.options, "tcp_threads=0") && me->buf->kind != T_CUDA)
        allow(__FILE__, __LINE__, t_at(me->buf, 0), me->buf->size, "overlapping blocks");
    return 0;
}

void start_endless(struct side *initiator, struct side *target, uint32_t op)
{
    struct side *source = op == HAUL_WRITE ? initiator : target;
    struct side *destination = op == HAUL_WRITE ? target : initiator;

    ASK(destination, allow_overlapping_access, 0);
    ASK(initiator, prepare_endless, op);
    CHECK_EQ(ASK(initiator, post, 0), HAUL_PENDING);
    CHECK_SOON(ASK(destination, ends_with, source->card.seed));
}

void expect_working(struct side *initiator, struct side *target)
{
    ASK(initiator, fill, initiator->card.seed);
    ASK(initiator, move_whole, HAUL_WRITE);
    ASK(target, expect_filled, initiator->card.seed);
    ASK(target, fill, target->card.seed);
    ASK(initiator, move_whole, HAUL_READ);
    ASK(initiator, expect_filled, target->card.seed);
    ASK(initiator, fill, initiator->card.seed);
}

void write_round(struct side *writer, struct side *target, int round)
{
    ASK(writer, fill, round);
    CHECK_POSTED(ASK(writer, post, 0));
    ASK(target, expect_done, 0);
    ASK(target, expect_filled, round);
    ASK(writer, expect_end, HAUL_OK);
    ASK(target, expect_only, round);
}

void read_round(struct side *reader, struct side *target, int round)
{
    ASK(target, fill, -round);
    ASK(reader, move_whole, HAUL_READ);
    ASK(reader, expect_filled, -round);
}

void linger(void)
{
    t_sleep(30 * MS * t_config.scale);
}

static void free_event(void *event)
{
    haul->event_free(event);
}

const struct haul_event *await_event(haul_agent_t agent, uint32_t type)
{
    for (;;) {
        const struct haul_event *event = NULL;

        CHECK_OK(haul->event_next(agent, t_timeout(), &event));
        if (event->type == type)
            return t_defer(free_event, (void *)event);
        CHECK_THAT(event->type != HAUL_EVENT_NOTIFICATION, "\"%.40s\" came, not event %u",
                   (const char *)event->message, type);
        haul->event_free(event);
    }
}

bool path_is_direct_copy(void)
{
    return !strcmp(t_config.path, "local/map") || !strcmp(t_config.path, "local/process_vm");
}
