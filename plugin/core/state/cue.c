/* The rounds of a cue, from their beginning to their end. */
#include "plugin/core/state/cue.h"

#include <stdio.h>

#include "plugin/base/error.h"
#include "plugin/core/state/agent.h"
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

void hw_round_decide(struct hw_round *round, int status)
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
    hw_round_decide(round, status);
    hw_gpu_set_kernels_spinning(false);
    round->status = status;
    hw_wake(cue->agent);
    hw_object_put(&cue->object);
}
