/*
 * Connects to an agent by whichever of its addresses greets us first. Each address gets a head
 * start on those after it, so the best one wins where it works, and dead ones cost little.
 *
 * One refusal does not prove the agent dead, since a relay in between may be restarting. It counts
 * as gone only when every address has refused, or has shown another agent, for GONE_AFTER.
 */
#include "notify/dial.h"

#include <stdio.h>
#include <stdlib.h>

#include "notify/call.h"
#include "notify/socket.h"
#include "plugin/base/error.h"
#include "plugin/base/sys.h"
#include "plugin/base/util.h"

/* Long enough for a relay to restart, short enough to report a kill within a second. */
#define GONE_AFTER (600 * HW_MS)
/* Twice as many addresses start after each of these: 64 are under way after six. */
#define HEAD_START (20 * HW_MS)
/* How much longer the others hold back for an address that has worked, or has just accepted. */
#define LONG_START (100 * HW_MS)

void nt_dial_start(struct nt_dial *dial)
{
    dial->calls = NULL;
    dial->call_count = 0;
    dial->fd = dial->shm_fd = -1;
    dial->due = 0;
    dial->accepted = false;
    dial->closeness = 0;
    snprintf(dial->trouble, sizeof(dial->trouble), "it has no address");
}

void nt_dial_stop(struct nt_dial *dial)
{
    for (unsigned i = 0; i < dial->call_count; i++)
        nt_call_hang_up(dial, &dial->calls[i]);
    free(dial->calls);
    dial->calls = NULL;
    dial->call_count = 0;
    nt_socket_close(dial->epoll_fd, &dial->fd);
    hw_fd_close(&dial->shm_fd);
    nt_seals_end(&dial->seals);
}

static int make_calls(struct nt_dial *dial, int64_t now)
{
    unsigned count = dial->try_local + dial->to.addresses.count;

    dial->calls = calloc(count + 1, sizeof(*dial->calls));
    if (!dial->calls)
        return hw_no_memory("a connection");
    for (unsigned i = 0; i < count; i++) {
        dial->calls[i].index = (int)i - dial->try_local;
        dial->calls[i].fd = -1;
    }
    dial->call_count = count;
    dial->began_at = now;
    return HAUL_OK;
}

/* When the call may first begin, given how many of the better addresses are still being tried. */
static int64_t start_of(const struct nt_dial *dial, unsigned ahead)
{
    int64_t start = dial->began_at + (ahead && (dial->proven || dial->accepted) ? LONG_START : 0);

    for (; ahead; ahead /= 2)
        start += HEAD_START;
    return start;
}

/* The listener would take a second hello for the end of the first one's connection. */
static struct nt_call *greeted(const struct nt_dial *dial)
{
    for (unsigned i = 0; i < dial->call_count; i++)
        if (dial->calls[i].phase == NT_CALL_WELCOME)
            return &dial->calls[i];
    return NULL;
}

static int step_call(struct nt_dial *dial, struct nt_call *call, int64_t now)
{
    int status = nt_call_step(dial, call, now);

    dial->due = (int64_t)hw_min((uint64_t)dial->due, (uint64_t)call->due);
    if (status)
        return status;
    dial->index = call->index;
    dial->fd = call->fd;
    call->fd = -1;
    nt_seals_move(&dial->seals, &call->caller.seals);
    return HAUL_OK;
}

static int step_greeted(struct nt_dial *dial, struct nt_call *call, int64_t now)
{
    for (unsigned i = 0; i < dial->call_count; i++)
        if (&dial->calls[i] != call)
            nt_call_hang_up(dial, &dial->calls[i]);
    dial->due = INT64_MAX;
    return step_call(dial, call, now);
}

static int step_all(struct nt_dial *dial, int64_t now)
{
    bool accepted = false;
    unsigned ahead = 0;

    dial->due = INT64_MAX;
    for (unsigned i = 0; i < dial->call_count; i++) {
        struct nt_call *call = &dial->calls[i];
        int64_t start = start_of(dial, ahead);

        if (call->fd < 0 && !call->failures && now < start) {
            dial->due = (int64_t)hw_min((uint64_t)dial->due, (uint64_t)start);
            break;
        }

        int status = step_call(dial, call, now);

        if (status != HAUL_PENDING || call->phase == NT_CALL_WELCOME)
            return status;
        accepted |= call->phase == NT_CALL_GREETING && call->kept_waiting;
        dial->accepted |= accepted;
        ahead += !call->failures;
        /* A Unix socket that exists is worth waiting for: TCP would rule the local engine out. */
        if (call->index < 0 && !call->gone_since)
            break;
    }
    dial->accepted = accepted;
    return HAUL_PENDING;
}

/* An address that has never worked may be silent whether the agent lives or not. */
static bool is_gone(const struct nt_dial *dial)
{
    for (unsigned i = 0; i < (dial->proven ? 1 : dial->call_count); i++)
        if (!dial->calls[i].gone_since ||
            dial->calls[i].failed_at - dial->calls[i].gone_since < GONE_AFTER + dial->grace_ns)
            return false;
    return dial->purpose != NT_MEET;
}

int nt_dial_step(struct nt_dial *dial, int64_t now)
{
    int status = dial->calls ? HAUL_OK : make_calls(dial, now);

    if (status)
        return status;

    struct nt_call *call = greeted(dial);

    status = call ? HAUL_PENDING : step_all(dial, now);
    if (status == HAUL_PENDING && (call = greeted(dial)))
        status = step_greeted(dial, call, now);
    if (status == HAUL_PENDING && !greeted(dial) && is_gone(dial))
        return hw_fail(HAUL_ELOST, "it is gone (%s)", dial->trouble);
    return status;
}
