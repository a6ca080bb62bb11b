/* Follows the counters of expected rounds, and passes on what they say. */
#include "plugin/core/state/expect.h"

#include <stdio.h>

#include "plugin/base/error.h"
#include "plugin/core/state/cue.h"
#include "plugin/core/state/region.h"
#include "plugin/core/state/session.h"
#include "plugin/core/state/wake.h"

#define GPU_READ_GAP (10 * HW_US)
#define POLL_INTERVAL (20 * HW_US)
/* A peer may leave right after its last signal, which a read that is out can have missed. */
#define LOSS_GRACE (20 * HW_MS)

struct hw_expectation {
    LIST_ENTRY(hw_expectation) entry;
    struct hw_round *round;
    struct hw_session *session; /* or NULL */
    struct hw_stream_wait wait; /* for the next layer; it has no barrier */
    int64_t read_at;
    int64_t lost_at;
    int status; /* HAUL_PENDING until the outcome is known */
    char reason[HW_REASON_SIZE];
};

static void free_expectation(struct hw_expectation *expectation)
{
    if (expectation->wait.counter.region)
        hw_counter_close(&expectation->wait.counter);
    if (expectation->session)
        hw_session_put(expectation->session);
    free(expectation);
}

int hw_expect(struct hw_round *round, struct hw_session *session, const void *counter,
              uint64_t base)
{
    struct hw_agent *agent = round->cue->agent;
    struct hw_expectation *made = calloc(1, sizeof(*made));
    int status =
        made ? hw_counter_open(agent, counter, &made->wait.counter) : hw_no_memory("a cue's round");

    if (!status && base > UINT64_MAX - round->cue->layers)
        status = hw_fail(HAUL_ERANGE, "the counter's base plus the layers wraps around");
    if (!status)
        status = hw_stream_wait_watch(&made->wait);
    if (status) {
        hw_round_end(round, status, hw_error());
        if (made)
            free_expectation(made);
        return status;
    }
    made->round = round;
    made->session = session ? hw_session_hold(session) : NULL;
    made->wait.value = base + 1;
    made->status = HAUL_PENDING;
    pthread_mutex_lock(&agent->expectations.lock);
    LIST_INSERT_HEAD(&agent->expectations.list, made, entry);
    agent->expectations.any = true;
    pthread_mutex_unlock(&agent->expectations.lock);
    hw_loop_interrupt(&agent->loop);
    return HAUL_OK;
}

static int check_peer(struct hw_expectation *expectation, int64_t now)
{
    int status = expectation->session ? hw_session_check_open(expectation->session) : HAUL_OK;

    if (!status)
        expectation->lost_at = 0;
    else if (!expectation->lost_at)
        expectation->lost_at = now;
    if (!status || now - expectation->lost_at < LOSS_GRACE)
        return HAUL_OK;
    return status == HAUL_ESTATE ? HAUL_ECANCELED : status;
}

static int follow(struct hw_expectation *expectation, int64_t now)
{
    struct hw_round *round = expectation->round;
    uint64_t value;

    if (expectation->wait.watch && now - expectation->read_at < GPU_READ_GAP)
        return HAUL_PENDING;
    expectation->read_at = now;

    int status;

    /* Layer by layer, since `value` may count signals that the GPU has yet to apply. */
    while (!(status = hw_stream_wait_look(&expectation->wait, &value)) &&
           round->arrived + 1 < round->cue->layers) {
        hw_round_advance(round, round->arrived + 1);
        expectation->wait.value++;
    }
    if (status != HAUL_PENDING)
        return status;
    status = check_peer(expectation, now);
    if (!status)
        status = hw_round_check(round, "has not arrived");
    return status ? status : HAUL_PENDING;
}

/* The stream goes on at once, but the round ends only when the GPU reads the counter no more. */
static bool step(struct hw_expectation *expectation, int64_t now)
{
    if (expectation->status == HAUL_PENDING) {
        expectation->status = follow(expectation, now);
        if (expectation->status == HAUL_PENDING)
            return false;
        snprintf(expectation->reason, sizeof(expectation->reason), "%s", hw_error());
        hw_round_decide(expectation->round, expectation->status);
    }
    return hw_stream_wait_unwatch(&expectation->wait);
}

bool hw_expectations_progress(struct hw_agent *agent, int64_t now)
{
    struct hw_expectations *all = &agent->expectations;
    struct hw_expectation *next;

    pthread_mutex_lock(&all->lock);
    for (struct hw_expectation *expectation = LIST_FIRST(&all->list); expectation;
         expectation = next) {
        next = LIST_NEXT(expectation, entry);
        if (!step(expectation, now))
            continue;
        LIST_REMOVE(expectation, entry);
        hw_round_end(expectation->round, expectation->status, expectation->reason);
        free_expectation(expectation);
    }
    all->any = !LIST_EMPTY(&all->list);
    pthread_mutex_unlock(&all->lock);
    return agent->config.spin_ns > 0;
}

int64_t hw_expectations_next_timeout(const struct hw_agent *agent)
{
    return agent->expectations.any ? POLL_INTERVAL : HW_SLEEP_FOREVER;
}
