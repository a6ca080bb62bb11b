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

static void dequeue(struct tcp_threads *threads, struct tcp_half *half, enum tcp_user user)
{
    TAILQ_REMOVE(&threads->queue, half, in_queue);
    threads->crew.queued--;
    half->user = user;
}

static void work(struct hw_crew *crew)
{
    struct tcp_threads *threads = (struct tcp_threads *)crew;
    struct tcp_half *half = TAILQ_FIRST(&threads->queue);

    dequeue(threads, half, TCP_THREAD);
    threads->busy++;
    pthread_mutex_unlock(&crew->lock);
    move_zcopy(half);
    pthread_mutex_lock(&crew->lock);
    threads->busy--;
    half->user = TCP_OWNER;
    /* With the lock held: a cancellation takes it before the connection can be freed. */
    hw_conn_wake(half->stream->conn->core);
    pthread_cond_broadcast(&threads->returned);
}

void hw_tcp_threads_init(struct tcp_threads *threads, unsigned size)
{
    *threads = (struct tcp_threads){.returned = PTHREAD_COND_INITIALIZER};
    hw_crew_init(&threads->crew, "haulway-tcp", size, work);
    TAILQ_INIT(&threads->queue);
}

void hw_tcp_threads_destroy(struct tcp_threads *threads)
{
    hw_crew_destroy(&threads->crew);
    pthread_cond_destroy(&threads->returned);
}

bool hw_tcp_threads_take(struct tcp_threads *threads, struct tcp_half *half)
{
    if (!threads->crew.size)
        return false;
    pthread_mutex_lock(&threads->crew.lock);
    hw_crew_grow(&threads->crew, threads->busy + threads->crew.queued + 1);

    bool taken = threads->crew.started;
    bool lingers =
        threads->crew.started - threads->busy - threads->crew.asleep > threads->crew.queued;

    if (taken) {
        half->user = TCP_QUEUE;
        TAILQ_INSERT_TAIL(&threads->queue, half, in_queue);
        threads->crew.queued++;
    }
    pthread_mutex_unlock(&threads->crew.lock);
    if (!lingers)
        pthread_cond_signal(&threads->crew.wake);
    return taken;
}

void hw_tcp_threads_cancel_zcopy(struct tcp_threads *threads, struct tcp_half *half)
{
    if (!threads->crew.size)
        return;
    pthread_mutex_lock(&threads->crew.lock);
    if (half->user == TCP_QUEUE)
        dequeue(threads, half, TCP_OWNER);
    half->zcopy_cancelled = true;
    while (half->user == TCP_THREAD)
        pthread_cond_wait(&threads->returned, &threads->crew.lock);
    half->zcopy_cancelled = false;
    pthread_mutex_unlock(&threads->crew.lock);
}
