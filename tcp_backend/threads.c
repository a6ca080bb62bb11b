/*
 * Threads that encrypt, decrypt, send and receive large payloads, so that several streams move at
 * once. They serve all of an agent's connections, start as the work grows, and sleep between
 * zero-copy operations.
 */
#include <poll.h>

#include "plugin/base/sys.h"
#include "tcp_backend/tcp.h"

/* A socket that stalls for this many milliseconds goes back to the connection, to wait in epoll. */
#define STALL_MS 1
/* An idle thread polls this long before it sleeps, which bridges the gap between two batches. */
#define SPIN_NS (50 * HW_US)

static void move_zcopy(struct tcp_half *half)
{
    struct tcp_stream *stream = half->stream;
    bool sends = half == &stream->out;
    struct pollfd watch = {stream->fd, sends ? POLLOUT : POLLIN};
    uint64_t before = half->zcopy->left;

    while ((half->zcopy->left || (sends && tcp_has_unsent(half))) && !half->error &&
           !half->zcopy_cancelled) {
        if (half->blocked && poll(&watch, 1, STALL_MS) <= 0)
            break;
        tcp_move(half);
    }
    tcp_count(stream->conn->tcp, TCP_THREAD_BYTES, before - half->zcopy->left);
}

static void work(struct hw_workqueue *queue, struct hw_work *item)
{
    struct tcp_half *half = HW_CONTAINER(item, struct tcp_half, work);

    half->user = TCP_THREAD;
    pthread_mutex_unlock(queue->lock);
    move_zcopy(half);
    pthread_mutex_lock(queue->lock);
    half->user = TCP_OWNER;
    /* With the lock held: a cancellation takes it before the connection can be freed. */
    hw_conn_wake(half->stream->conn->core);
}

void hw_tcp_threads_init(struct tcp_threads *threads, unsigned size)
{
    threads->lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    hw_workqueue_init(&threads->queue, &threads->lock, "haulway-tcp", size);
    threads->queue.spin_ns = SPIN_NS;
}

void hw_tcp_threads_destroy(struct tcp_threads *threads)
{
    hw_workqueue_stop(&threads->queue);
}

bool hw_tcp_threads_take(struct tcp_threads *threads, struct tcp_half *half)
{
    struct hw_workqueue *queue = &threads->queue;

    if (!queue->max_threads)
        return false;
    pthread_mutex_lock(&threads->lock);

    bool taken = !hw_workqueue_wake(queue, queue->busy + queue->queued + 1);

    if (taken) {
        half->user = TCP_QUEUE;
        half->work.run = work;
        hw_work_add(queue, &half->work, false);
    }
    pthread_mutex_unlock(&threads->lock);
    return taken;
}

void hw_tcp_threads_cancel_zcopy(struct tcp_threads *threads, struct tcp_half *half)
{
    if (!threads->queue.max_threads)
        return;
    pthread_mutex_lock(&threads->lock);
    if (half->user == TCP_QUEUE) {
        hw_work_remove(&threads->queue, &half->work);
        half->user = TCP_OWNER;
    }
    half->zcopy_cancelled = true;
    while (half->user == TCP_THREAD)
        hw_workqueue_wait(&threads->queue);
    half->zcopy_cancelled = false;
    pthread_mutex_unlock(&threads->lock);
}
