/*
 * Races an agent's addresses, as Happy Eyeballs does, and takes the first that greets us. Each
 * address gets a head start on those after it, so the best one wins where it works, and dead ones
 * cost little.
 *
 * One refusal does not prove the agent dead, since a proxy in between may be restarting. The agent
 * counts as gone only when every address has refused, or has led to another agent, for GONE_AFTER.
 */
#include "notify/dial.h"

#include <stdio.h>
#include <stdlib.h>

#include "notify/attempt.h"
#include "notify/socket.h"
#include "plugin/base/error.h"
#include "plugin/base/sys.h"
#include "plugin/base/util.h"

/* Long enough for a relay to restart, short enough to report a kill within a second. */
#define GONE_AFTER (600 * HW_MS)
/* The number of addresses being tried doubles at this interval, so 64 take six intervals. */
#define STAGGER (20 * HW_MS)
/*
 * The extra head start of an address that has worked before, or has just accepted the connection.
 */
#define PREFERRED_DELAY (100 * HW_MS)

void nt_dial_start(struct nt_dial *dial)
{
    dial->attempts = NULL;
    dial->attempt_count = 0;
    dial->fd = dial->shm_fd = -1;
    dial->due = 0;
    dial->accepted = false;
    dial->error_rank = 0;
    snprintf(dial->last_error, sizeof(dial->last_error), "it has no address");
}

void nt_dial_stop(struct nt_dial *dial)
{
    for (unsigned i = 0; i < dial->attempt_count; i++)
        nt_attempt_close(dial, &dial->attempts[i]);
    free(dial->attempts);
    dial->attempts = NULL;
    dial->attempt_count = 0;
    nt_socket_close(dial->epoll_fd, &dial->fd);
    hw_fd_close(&dial->shm_fd);
    nt_seals_end(&dial->seals);
}

static int make_attempts(struct nt_dial *dial, int64_t now)
{
    unsigned count = dial->try_local + dial->to.addresses.count;

    dial->attempts = calloc(count + 1, sizeof(*dial->attempts));
    if (!dial->attempts)
        return hw_no_memory("a connection");
    for (unsigned i = 0; i < count; i++) {
        dial->attempts[i].index = (int)i - dial->try_local;
        dial->attempts[i].fd = -1;
    }
    dial->attempt_count = count;
    dial->began_at = now;
    return HAUL_OK;
}

/* Returns when an attempt may start, if `ahead` better addresses are still on their first try. */
static int64_t start_of(const struct nt_dial *dial, unsigned ahead)
{
    int64_t start =
        dial->began_at + (ahead && (dial->worked_before || dial->accepted) ? PREFERRED_DELAY : 0);

    for (; ahead; ahead /= 2)
        start += STAGGER;
    return start;
}

/*
 * Returns the attempt that has sent its hello, or NULL. There is at most one, since the server
 * would drop the first connection on a second hello.
 */
static struct nt_attempt *greeted(const struct nt_dial *dial)
{
    for (unsigned i = 0; i < dial->attempt_count; i++)
        if (dial->attempts[i].phase == NT_ATTEMPT_WELCOME)
            return &dial->attempts[i];
    return NULL;
}

static int step_attempt(struct nt_dial *dial, struct nt_attempt *attempt, int64_t now)
{
    int status = nt_attempt_step(dial, attempt, now);

    dial->due = (int64_t)hw_min((uint64_t)dial->due, (uint64_t)attempt->due);
    if (status)
        return status;
    dial->index = attempt->index;
    dial->fd = attempt->fd;
    attempt->fd = -1;
    nt_seals_move(&dial->seals, &attempt->client.seals);
    return HAUL_OK;
}

static int step_greeted(struct nt_dial *dial, struct nt_attempt *attempt, int64_t now)
{
    for (unsigned i = 0; i < dial->attempt_count; i++)
        if (&dial->attempts[i] != attempt)
            nt_attempt_close(dial, &dial->attempts[i]);
    dial->due = INT64_MAX;
    return step_attempt(dial, attempt, now);
}

static int step_all(struct nt_dial *dial, int64_t now)
{
    bool accepted = false;
    unsigned ahead = 0;

    dial->due = INT64_MAX;
    for (unsigned i = 0; i < dial->attempt_count; i++) {
        struct nt_attempt *attempt = &dial->attempts[i];
        int64_t start = start_of(dial, ahead);

        if (attempt->fd < 0 && !attempt->failures && now < start) {
            dial->due = (int64_t)hw_min((uint64_t)dial->due, (uint64_t)start);
            break;
        }

        int status = step_attempt(dial, attempt, now);

        if (status != HAUL_PENDING || attempt->phase == NT_ATTEMPT_WELCOME)
            return status;
        accepted |= attempt->phase == NT_ATTEMPT_GREETING && attempt->greeting_late;
        dial->accepted |= accepted;
        ahead += !attempt->failures;
        /* A Unix socket that exists is worth waiting for: TCP would rule the local engine out. */
        if (attempt->index < 0 && !attempt->gone_since)
            break;
    }
    dial->accepted = accepted;
    return HAUL_PENDING;
}

/*
 * Returns true if the agent has been refusing for long enough to count as dead. Once an address has
 * worked, only that one is asked: the others may be silent whether the agent lives or not.
 */
static bool is_gone(const struct nt_dial *dial)
{
    for (unsigned i = 0; i < (dial->worked_before ? 1 : dial->attempt_count); i++)
        if (!dial->attempts[i].gone_since ||
            dial->attempts[i].failed_at - dial->attempts[i].gone_since <
                GONE_AFTER + dial->grace_ns)
            return false;
    return dial->purpose != NT_RENDEZVOUS;
}

int nt_dial_step(struct nt_dial *dial, int64_t now)
{
    int status = dial->attempts ? HAUL_OK : make_attempts(dial, now);

    if (status)
        return status;

    struct nt_attempt *attempt = greeted(dial);

    status = attempt ? HAUL_PENDING : step_all(dial, now);
    if (status == HAUL_PENDING && (attempt = greeted(dial)))
        status = step_greeted(dial, attempt, now);
    if (status == HAUL_PENDING && !greeted(dial) && is_gone(dial))
        return hw_fail(HAUL_ELOST, "it is gone (%s)", dial->last_error);
    return status;
}
