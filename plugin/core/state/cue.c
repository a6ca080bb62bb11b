/* The rounds of a cue, from their beginning to their end. */
#include "plugin/core/state/cue.h"

#include <stdio.h>
#include <stdlib.h>

#include "plugin/base/error.h"
#include "plugin/core/state/wake.h"

static void publish(const struct hw_round *round, int status)
{
    __atomic_store_n(&round->slot->arrived, hw_cue_word(round->number, status, round->arrived),
                     __ATOMIC_RELEASE);
}

static int begin(struct hw_cue *cue, void *stream, haul_xfer_t xfer, struct hw_round **out)
{
    uint32_t number = cue->last + 1 ? cue->last + 1 : 1;
    struct hw_round *round = &cue->rounds[number % HW_CUE_ROUNDS];

    if (cue->closing)
        return hw_fail(HAUL_ESTATE, "the cue is being closed");
    if (round->status == HAUL_PENDING)
        return hw_fail(HAUL_ELIMIT, "the round that was begun %d rounds ago has not ended",
                       HW_CUE_ROUNDS);
    round->cue = cue;
    round->slot = (struct hw_cue_slot *)cue->sync_buffer->on_host + number % HW_CUE_ROUNDS;
    round->number = number;
    hw_round_advance(round, 0);

    int status = hw_gpu_cue_begin(cue->sync_buffer, stream, number);

    if (status)
        return status;
    cue->last = number;
    round->xfer = xfer;
    round->cancelled = false;
    round->status = HAUL_PENDING;
    hw_object_hold(&cue->object);
    hw_gpu_set_kernels_spinning(true);
    *out = round;
    return HAUL_OK;
}

int hw_round_begin(struct hw_cue *cue, void *stream, haul_xfer_t xfer, struct hw_round **round)
{
    pthread_mutex_lock(&cue->lock);
    int status = begin(cue, stream, xfer, round);

    pthread_mutex_unlock(&cue->lock);
    return status;
}

uint32_t hw_round_released(const struct hw_round *round)
{
    uint64_t word = __atomic_load_n(&round->slot->released, __ATOMIC_ACQUIRE);

    return (uint32_t)hw_min(hw_cue_layers(word, round->number), round->cue->layers);
}

static bool stream_gave_up(const struct hw_round *round)
{
    return __atomic_load_n(&round->slot->gave_up, __ATOMIC_RELAXED) == round->number;
}

int hw_round_check(const struct hw_round *round, const char *what)
{
    if (round->cancelled)
        return hw_fail(HAUL_ECANCELED, "the cue was cancelled");
    if (hw_now() < round->deadline && !stream_gave_up(round))
        return HAUL_OK;
    return hw_fail(HAUL_ETIMEDOUT, "layer %u %s within the cue's timeout of %lld ms",
                   round->arrived, what, (long long)(round->cue->timeout_ns / HW_MS));
}

void hw_round_advance(struct hw_round *round, uint32_t layers)
{
    round->arrived = layers;
    round->deadline = hw_now() + round->cue->timeout_ns;
    publish(round, HAUL_OK);
}

/* Lets all of the stream's waits go on, with that status. */
static void decide(struct hw_round *round, int status)
{
    if (!status)
        round->arrived = round->cue->layers;
    publish(round, status);
}

void hw_round_end(struct hw_round *round, int status, const char *reason)
{
    struct hw_cue *cue = round->cue;

    if (!status && stream_gave_up(round)) {
        status = HAUL_ETIMEDOUT;
        reason = "the stream went on at the cue's timeout, before its layer had arrived";
    }
    if (status)
        snprintf(round->reason, sizeof(round->reason), "%s", reason);
    decide(round, status);
    hw_gpu_set_kernels_spinning(false);
    round->status = status;
    hw_wake(cue->agent);
    hw_object_put(&cue->object);
}

/* A peer may leave right after its last signal, which a read that is out can have missed. */
#define LOSS_GRACE (20 * HW_MS)

/* A round in which a peer writes, and a counter of ours says how many layers have arrived. */
struct expectation {
    struct hw_counter_waiter waiter; /* for the next layer */
    struct hw_round *round;
    struct hw_session *session; /* or NULL */
    int64_t lost_at;
    int status;
    char reason[HW_REASON_SIZE];
};

static int check_peer(struct expectation *expectation, int64_t now)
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

/* The stream goes on at once, but the round ends only when the GPU reads the counter no more. */
static bool poll_expectation(struct hw_counter_waiter *waiter, int64_t now)
{
    struct expectation *expectation = (struct expectation *)waiter;
    struct hw_round *round = expectation->round;
    uint64_t value;
    int status;

    /* Layer by layer, since `value` may count signals that the GPU has yet to apply. */
    while (!(status = hw_counter_waiter_test(waiter, &value)) &&
           round->arrived + 1 < round->cue->layers) {
        hw_round_advance(round, round->arrived + 1);
        waiter->value++;
    }
    if (status == HAUL_PENDING) {
        status = check_peer(expectation, now) ?: hw_round_check(round, "has not arrived");
        if (!status)
            return false;
    }
    expectation->status = status;
    snprintf(expectation->reason, sizeof(expectation->reason), "%s", hw_error());
    decide(round, status);
    return true;
}

static void end_expectation(struct hw_counter_waiter *waiter)
{
    struct expectation *expectation = (struct expectation *)waiter;

    hw_round_end(expectation->round, expectation->status, expectation->reason);
    if (expectation->session)
        hw_session_put(expectation->session);
    free(expectation);
}

int hw_round_expect(struct hw_round *round, struct hw_session *session, const void *counter,
                    uint64_t base)
{
    struct hw_agent *agent = round->cue->agent;
    struct expectation *made = malloc(sizeof(*made));
    int status = made ? HAUL_OK : hw_no_memory("a cue's round");

    if (!status && base > UINT64_MAX - round->cue->layers)
        status = hw_fail(HAUL_ERANGE, "the counter's base plus the layers wraps around");
    if (!status) {
        *made = (struct expectation){{poll_expectation, end_expectation, true, .value = base + 1},
                                     round};
        status = hw_counter_waiter_open(agent, counter, &made->waiter);
    }
    if (status) {
        hw_round_end(round, status, hw_error());
        free(made);
        return status;
    }
    made->session = session ? hw_session_hold(session) : NULL;
    hw_counter_waiter_start(agent, &made->waiter);
    return HAUL_OK;
}
