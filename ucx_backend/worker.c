/* A UCP worker: its life, its progress and its sleep. */
#include <signal.h>
#include <stdlib.h>

#include "ucx_backend/ucx.h"

/* The longest sleep while UCX has work: not every step of a request or a wireup raises an event. */
#define MAX_BUSY_SLEEP (10 * HW_MS)
/* A worker that has been quiet this long is polled only once in QUIET_GAP. */
#define QUIET_AFTER HW_MS
#define QUIET_GAP (20 * HW_US)
/* The poll intervals of a worker whose messages raise no event. */
#define MIN_POLL_INTERVAL (50 * HW_US)

static int listen_for_messages(struct ucx_worker *worker)
{
    const ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                      UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = UCX_MESSAGE_ID,
        .cb = hw_ucx_receive,
        .arg = worker,
    };
    ucs_status_t error = hw_ucx.ucp_worker_set_am_recv_handler(worker->handle, &handler);

    if (!error)
        error = hw_ucx.ucp_worker_get_efd(worker->handle, &worker->fd);
    if (!error)
        error = hw_ucx.ucp_worker_get_address(worker->handle, &worker->address,
                                              &worker->address_length);
    if (error)
        return hw_ucx_fail(HAUL_ERESOURCE, "set up a worker", error);

    int status = hw_watch(worker->ucx->core, worker->fd, NULL);

    if (status)
        hw_ucx.ucp_worker_release_address(worker->handle, worker->address);
    return status;
}

static const ucp_worker_params_t worker_params = {
    .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE | UCP_WORKER_PARAM_FIELD_FLAGS,
    .thread_mode = UCS_THREAD_MODE_SERIALIZED,
    .flags = UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK,
};

static int start(struct ucx_worker *worker)
{
    struct nt_address observed = {0};

    if (hw_ucx_sockets_watch(&observed))
        return HAUL_ERESOURCE;

    ucs_status_t error =
        hw_ucx.ucp_worker_create(worker->context->handle, &worker_params, &worker->handle);

    hw_ucx_sockets_watch(NULL);
    worker->listener = observed;
    if (error)
        return hw_ucx_fail(HAUL_ERESOURCE, "create a worker", error);

    int status = listen_for_messages(worker);

    if (status)
        hw_ucx.ucp_worker_destroy(worker->handle);
    return status;
}

static int create(struct ucx_context *context, bool initiator)
{
    int status = hw_ucx_check_descriptors(UCX_START_DESCRIPTORS);
    sigset_t saved;

    if (status)
        return status;

    struct ucx_worker *worker = calloc(1, sizeof(*worker));

    if (!worker)
        return hw_no_memory("a UCX worker");
    worker->ucx = context->ucx;
    worker->context = context;
    pthread_mutex_init(&worker->lock, NULL);
    hw_ucx_enter_masked(&saved);
    status = start(worker);
    hw_ucx_leave_masked(&saved);
    if (status) {
        pthread_mutex_destroy(&worker->lock);
        free(worker);
        return status;
    }
    context->workers[initiator] = worker;
    /* A thread that sleeps now has not armed this worker, so wake it. */
    hw_ucx.ucp_worker_signal(worker->handle);
    return HAUL_OK;
}

int hw_ucx_worker_get(struct ucx_context *context, bool initiator, struct ucx_worker **out)
{
    pthread_mutex_lock(&context->ucx->start_lock);
    int status = context->workers[initiator] ? HAUL_OK : create(context, initiator);

    pthread_mutex_unlock(&context->ucx->start_lock);
    *out = context->workers[initiator];
    return status;
}

static bool progress(struct ucx_worker *worker)
{
    bool worked = hw_ucx.ucp_worker_progress(worker->handle);

    hw_ucx_reap(worker);
    return worked;
}

/*
 * No progress may follow the closes. It could take in a peer's wireup, and 1.13 aborts if it is
 * destroyed with the answer queued.
 */
static void close_endpoints(struct ucx_worker *worker)
{
    struct hw_index_node *node;

    for (size_t i = 0; (node = hw_index_at(&worker->conns, i)); i++)
        hw_ucx_endpoint_close(HW_CONTAINER(node, struct ucx_conn, in_worker), true);
}

static void empty_tables(struct ucx_worker *worker)
{
    struct hw_index_node *node;

    while ((node = hw_index_at(&worker->conns, 0)))
        hw_ucx_conn_destroy(HW_CONTAINER(node, struct ucx_conn, in_worker));
    while ((node = hw_index_at(&worker->ep_counts, 0))) {
        hw_index_remove(&worker->ep_counts, node);
        free(HW_CONTAINER(node, struct ucx_ep_count, node));
    }
}

void hw_ucx_worker_destroy(struct ucx_worker *worker)
{
    hw_unwatch(worker->ucx->core, worker->fd);
    ucx_lock(worker);
    close_endpoints(worker);
    hw_ucx.ucp_worker_release_address(worker->handle, worker->address);
    hw_ucx.ucp_worker_destroy(worker->handle);
    empty_tables(worker);
    hw_ucx_chunk_trim(worker);
    ucx_unlock(worker);
    pthread_mutex_destroy(&worker->lock);
    free(worker);
}

/* Over TCP each poll is a system call, which a quiet worker should not add to every pass. */
bool hw_ucx_worker_progress(struct ucx_worker *worker)
{
    int64_t now = hw_now();

    if (worker->needs_poll && atomic_exchange(&worker->needs_poll, false))
        worker->active_at = now;
    if (now - worker->active_at > QUIET_AFTER && now - worker->polled_at < QUIET_GAP)
        return false;
    worker->polled_at = now;
    ucx_lock(worker);
    worker->armed = false;
    bool worked = progress(worker);

    ucx_unlock(worker);
    if (worked)
        worker->active_at = now;
    return worked;
}

/*
 * Poll intervals grow with the time since anything happened, so that neither a peer that has
 * vanished nor a transport without events keeps an idle agent awake.
 */
static int64_t longest_sleep(const struct ucx_worker *worker, uint64_t quiet)
{
    uint64_t sleep =
        hw_index_count(&worker->retired) ? hw_max(MAX_BUSY_SLEEP, quiet) : HW_SLEEP_FOREVER;

    if (worker->requests)
        sleep = MAX_BUSY_SLEEP;
    if (worker->eventless)
        sleep = hw_min(sleep, hw_max(MIN_POLL_INTERVAL, quiet / 8));
    return (int64_t)sleep;
}

int64_t hw_ucx_worker_arm(struct ucx_worker *worker)
{
    int64_t now = hw_now();
    int64_t sleep = 0;

    worker->polled_at = 0;
    ucx_lock(worker);
    worker->armed = false;

    bool worked = progress(worker);

    if (atomic_exchange(&worker->needs_poll, false) || worked)
        worker->active_at = now;
    if (!worked) {
        ucs_status_t error = hw_ucx.ucp_worker_arm(worker->handle);

        worker->armed = !error;
        if (error != UCS_ERR_BUSY)
            sleep =
                error ? MAX_BUSY_SLEEP : longest_sleep(worker, (uint64_t)(now - worker->active_at));
    }
    ucx_unlock(worker);
    return sleep;
}
