/* Opens and closes cues, begins their rounds, and waits for them. */
#include "plugin/core/entry/cue.h"

#include "plugin/base/error.h"
#include "plugin/core/entry/post.h"
#include "plugin/core/initiator/layers.h"
#include "plugin/core/progress/wait.h"
#include "plugin/core/state/wake.h"

/* After a round's deadline, the loop has this long to end a wait with a better reason. */
#define GRACE HW_SECOND

static void free_cue(struct hw_object *object)
{
    struct hw_cue *cue = (struct hw_cue *)object;
    struct hw_agent *agent = cue->agent;

    free(cue);
    hw_object_put(&agent->object);
}

static int find_device(const int32_t *word, int *device)
{
    struct hw_gpu_location location;

    if (!word || (uintptr_t)word % sizeof(*word))
        return hw_fail(HAUL_EINVAL, "the cue's status is %s", word ? "misaligned" : "NULL");

    int status = hw_gpu_locate((uintptr_t)word, sizeof(*word), &location);

    *device = location.device;
    if (!status && location.device < 0 && hw_gpu_pinned((uintptr_t)word, sizeof(*word), device))
        return hw_fail(HAUL_EINVAL, "the cue's status must lie in GPU memory or pinned memory: %s",
                       hw_error());
    return status ? status : hw_gpu_cue_check(*device);
}

static int make(struct hw_cue *cue, const struct haul_cue_params *params)
{
    int device;

    if (params->layer_count > HAUL_MAX_LAYERS)
        return hw_fail(HAUL_ELIMIT, "%u layers are past the limit of %u", params->layer_count,
                       HAUL_MAX_LAYERS);
    cue->layers = (uint32_t)hw_max(params->layer_count, 1);
    cue->status_address = (uintptr_t)params->status;

    int status = hw_agent_gpu_timeout(cue->agent, params->timeout_us, &cue->timeout_ns);

    if (!status)
        status = hw_agent_check_open(cue->agent);
    if (!status)
        status = find_device(params->status, &device);
    if (!status)
        status =
            hw_gpu_sync_buffer_open(device, sizeof(uint32_t),
                                    HW_CUE_ROUNDS * sizeof(struct hw_cue_slot), &cue->sync_buffer);
    return status ? status : hw_object_publish(&cue->object, HW_CUE, &cue->agent->object, free_cue);
}

int hw_cue_open(struct hw_agent *agent, const struct haul_cue_params *params, haul_cue_t *handle)
{
    struct hw_cue *cue = calloc(1, sizeof(*cue));

    if (!cue)
        return hw_no_memory("a cue");
    cue->agent = agent;
    pthread_mutex_init(&cue->lock, NULL);
    pthread_mutex_lock(&agent->register_lock);

    int status = make(cue, params);

    if (status) {
        hw_gpu_sync_buffer_close(cue->sync_buffer);
        free(cue);
    } else {
        hw_object_hold(&agent->object);
        *handle = cue->object.handle;
        hw_object_put(&cue->object);
    }
    pthread_mutex_unlock(&agent->register_lock);
    return status;
}

/* A refusal fails the round, or the graph would take the last round's success for this one's. */
int hw_cue_post(struct hw_cue *cue, void *stream, struct hw_xfer *xfer,
                const struct haul_post_params *params)
{
    struct hw_round *round;

    if (xfer->session->agent != cue->agent)
        return hw_fail(HAUL_EINVAL, "the transfer is of another agent than the cue");

    int status = hw_round_begin(cue, stream, xfer->object.handle, &round);

    if (status)
        return status;
    status = hw_layers_check(xfer, cue->layers);
    if (!status)
        status = hw_xfer_claim(xfer, params);
    if (status) {
        hw_round_end(round, status, hw_error());
        return status;
    }
    xfer->post.round = round;
    xfer->post.layer_signal = params->signal_value;
    return hw_xfer_start(xfer);
}

int hw_cue_expect(struct hw_cue *cue, void *stream, struct hw_session *session, const void *counter,
                  uint64_t base)
{
    struct hw_round *round;

    if (session && session->agent != cue->agent)
        return hw_fail(HAUL_EINVAL, "the peer is of another agent than the cue");

    int status = hw_round_begin(cue, stream, 0, &round);

    return status ? status : hw_round_expect(round, session, counter, base);
}

int hw_cue_launch(struct hw_cue *cue, void *stream, uint32_t layers, bool hold)
{
    int status = HAUL_OK;

    if (!layers || layers > cue->layers)
        return hw_fail(HAUL_EINVAL, "layers is %u; it must be from 1 to the cue's %u", layers,
                       cue->layers);
    pthread_mutex_lock(&cue->lock);
    if (cue->closing)
        status = hw_fail(HAUL_ESTATE, "the cue is being closed");
    else
        status = hw_gpu_cue_launch(
            cue->sync_buffer, stream,
            (struct hw_gpu_cue_args){cue->sync_buffer->on_gpu, (uintptr_t)cue->sync_buffer->on_host,
                                     hold ? cue->status_address : 0,
                                     (uint64_t)(cue->timeout_ns + GRACE), layers});
    pthread_mutex_unlock(&cue->lock);
    return status;
}

static bool rounds_have_ended(void *arg)
{
    const struct hw_cue *cue = arg;

    for (int i = 0; i < HW_CUE_ROUNDS; i++)
        if (cue->rounds[i].status == HAUL_PENDING)
            return false;
    return true;
}

int hw_cue_wait(struct hw_cue *cue, int64_t timeout_ns)
{
    if (!hw_wait(cue->agent, &(struct hw_wait){rounds_have_ended, cue, timeout_ns}))
        return HAUL_PENDING;
    pthread_mutex_lock(&cue->lock);
    const struct hw_round *round = &cue->rounds[cue->last % HW_CUE_ROUNDS];
    int status = round->status;

    if (!cue->last)
        status = hw_fail(HAUL_ESTATE, "the cue has had no round");
    else if (status < 0)
        hw_set_error("%s", round->reason);
    pthread_mutex_unlock(&cue->lock);
    return status;
}

/* A transfer that waits for its stream finds `cancelled` by itself, but not one that moves. */
static void stop_transfer(haul_xfer_t handle, const struct hw_round *round)
{
    struct hw_xfer *xfer = hw_object_find(handle, HW_XFER);

    if (!xfer)
        return;
    hw_session_lock(xfer->session);
    if (xfer->phase != HW_PHASE_IDLE && xfer->post.round == round && round->cancelled)
        hw_xfer_abort(xfer, hw_fail(HAUL_ECANCELED, "the cue was cancelled"));
    hw_session_unlock_and_schedule(xfer->session);
    hw_object_put(&xfer->object);
}

static bool cancelled_have_ended(void *arg)
{
    struct hw_cue *cue = arg;
    bool ended = true;

    for (struct hw_round *round = cue->rounds; round < cue->rounds + HW_CUE_ROUNDS; round++) {
        pthread_mutex_lock(&cue->lock);
        bool runs = round->status == HAUL_PENDING && round->cancelled;
        haul_xfer_t xfer = round->xfer;

        pthread_mutex_unlock(&cue->lock);
        if (runs)
            stop_transfer(xfer, round);
        ended &= !runs;
    }
    return ended;
}

int hw_cue_cancel(struct hw_cue *cue)
{
    struct hw_wait wait = {cancelled_have_ended, cue, cue->agent->config.busy_ns, NULL, HW_MS};

    pthread_mutex_lock(&cue->lock);
    for (int i = 0; i < HW_CUE_ROUNDS; i++)
        cue->rounds[i].cancelled = true;
    pthread_mutex_unlock(&cue->lock);
    if (hw_wait(cue->agent, &wait))
        return HAUL_OK;
    return hw_fail(HAUL_EBUSY, "a round of the cue has not stopped yet");
}

int hw_cue_close(struct hw_cue *cue)
{
    pthread_mutex_lock(&cue->lock);
    cue->closing = true;
    pthread_mutex_unlock(&cue->lock);
    if (hw_cue_cancel(cue))
        return HAUL_EBUSY;
    pthread_mutex_lock(&cue->lock);
    hw_gpu_sync_buffer_close(cue->sync_buffer);
    cue->sync_buffer = NULL;
    pthread_mutex_unlock(&cue->lock);
    return hw_object_retire(&cue->object) ? HAUL_OK
                                          : hw_fail(HAUL_ESTALE, "the cue handle is stale");
}

int hw_cues_close(struct hw_agent *agent)
{
    bool busy = false;

    /* A cue that is being opened holds this lock. */
    pthread_mutex_lock(&agent->register_lock);
    pthread_mutex_unlock(&agent->register_lock);
    for (struct hw_object *cue = NULL; (cue = hw_object_next(&agent->object, HW_CUE, cue));)
        busy |= hw_cue_close((struct hw_cue *)cue) == HAUL_EBUSY;
    return busy ? HAUL_EBUSY : HAUL_OK;
}
