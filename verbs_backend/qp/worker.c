/*
 * A rail's crew: the threads that make, join and destroy its queue pairs.
 *
 * One thread is enough, but joining blocks for a second where the peer's address does not resolve.
 * So another starts whenever an order waits and all are joining. They end when they have no work.
 */
#include <stdio.h>
#include <stdlib.h>

#include "plugin/base/sys.h"
#include "verbs_backend/qp/qp.h"

#define MAX_THREADS 256
#define LINGER_SECONDS 1

static void *run(void *arg);

/* Moves this thread to the NIC's NUMA node, within the CPUs that the host gave us. */
static void move_beside(const struct hv_rail *rail)
{
    cpu_set_t near;
    cpu_set_t allowed;

    if (!hw_topo_node_cpus(rail->engine->sysfs, rail->place.node, &near) ||
        sched_getaffinity(0, sizeof(allowed), &allowed))
        return;
    CPU_AND(&near, &near, &allowed);
    if (CPU_COUNT(&near))
        sched_setaffinity(0, sizeof(near), &near);
}

/* With the rail's lock. Fails only if the rail is left with no thread at all. */
static int hire(struct hv_rail *rail)
{
    struct hv_crew *crew = &rail->crew;
    pthread_t thread;

    if (crew->threads > crew->joining || crew->threads == MAX_THREADS)
        return HAUL_OK;

    int status = hw_thread_start(&thread, "haul-verbs", run, rail);

    crew->threads += !status;
    return crew->threads ? HAUL_OK : status;
}

/* With the rail's lock, like the next two, which drop it for the slow parts. */
static void queue_order(struct hv_qp *qp, bool first)
{
    struct hv_crew *crew = &qp->rail->crew;

    qp->busy = true;
    if (first)
        TAILQ_INSERT_HEAD(&crew->orders, qp, in_orders);
    else
        TAILQ_INSERT_TAIL(&crew->orders, qp, in_orders);
    hire(qp->rail);
    pthread_cond_signal(&crew->changed);
}

static void prepare(struct hv_rail *rail, struct hv_qp *qp)
{
    struct hv_crew *crew = &rail->crew;

    pthread_mutex_unlock(&rail->lock);

    int status = qp->queues.qp ? HAUL_OK : hv_qp_create(qp);

    if (!status && qp->has_peer) {
        pthread_mutex_lock(&rail->lock);
        crew->joining++;
        if (!TAILQ_EMPTY(&crew->orders))
            hire(rail);
        pthread_mutex_unlock(&rail->lock);
        status = hv_qp_connect(qp);
        pthread_mutex_lock(&rail->lock);
        crew->joining--;
    } else {
        pthread_mutex_lock(&rail->lock);
    }
    if (status)
        snprintf(qp->reason, sizeof(qp->reason), "%s", hw_error());
}

static void fill_order(struct hv_rail *rail, struct hv_qp *qp)
{
    TAILQ_REMOVE(&rail->crew.orders, qp, in_orders);
    if (!qp->doomed)
        prepare(rail, qp);
    if (qp->doomed) {
        pthread_mutex_unlock(&rail->lock);
        hv_qp_destroy(qp);
        pthread_mutex_lock(&rail->lock);
        LIST_REMOVE(qp, in_rail);
    }
    if (!qp->conn) {
        free(qp);
        return;
    }
    qp->busy = false;
    hw_conn_wake(qp->conn);
}

/* False when this thread should end. One stays while there are queue pairs to destroy some day. */
static bool await_order(struct hv_rail *rail)
{
    struct hv_crew *crew = &rail->crew;

    while (TAILQ_EMPTY(&crew->orders) && !crew->stopping) {
        struct timespec until;

        if (crew->threads == 1) {
            pthread_cond_wait(&crew->changed, &rail->lock);
            continue;
        }
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec += LINGER_SECONDS;
        if (pthread_cond_timedwait(&crew->changed, &rail->lock, &until) && crew->threads > 1)
            break;
    }
    return !TAILQ_EMPTY(&crew->orders);
}

static void *run(void *arg)
{
    struct hv_rail *rail = arg;
    struct hv_crew *crew = &rail->crew;

    move_beside(rail);
    pthread_mutex_lock(&rail->lock);
    while (await_order(rail))
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot follow TAILQ_REMOVE */
        fill_order(rail, TAILQ_FIRST(&crew->orders));

    /* Each thread joins the one that ended before it, and hv_crew_stop() the last. */
    pthread_t before = crew->last;
    bool has_before = crew->has_last;

    crew->last = pthread_self();
    crew->has_last = true;
    crew->threads--;
    if (crew->stopping)
        pthread_cond_broadcast(&crew->changed);
    pthread_mutex_unlock(&rail->lock);
    if (has_before)
        pthread_join(before, NULL);
    return NULL;
}

void hv_crew_stop(struct hv_rail *rail)
{
    struct hv_crew *crew = &rail->crew;

    pthread_mutex_lock(&rail->lock);
    crew->stopping = true;
    pthread_cond_broadcast(&crew->changed);
    while (crew->threads)
        pthread_cond_wait(&crew->changed, &rail->lock);
    pthread_mutex_unlock(&rail->lock);
    if (crew->has_last)
        pthread_join(crew->last, NULL);
    crew->has_last = crew->stopping = false;
    while (rail->spare_count)
        hv_queues_destroy(rail, &rail->spares[--rail->spare_count]);
}

int hv_qp_new(struct hv_rail *rail, unsigned generation, struct hw_conn *conn, struct hv_qp **out)
{
    struct hv_qp *qp = calloc(1, sizeof(*qp));
    int status;

    if (!qp)
        return hw_no_memory("a queue pair");
    qp->rail = rail;
    qp->conn = conn;
    pthread_mutex_lock(&rail->lock);
    if (rail->state != HV_RAIL_LIVE)
        status = hw_fail(HAUL_EIO, "%s", rail->unused);
    else if (rail->generation != generation)
        status = hw_fail(HAUL_EIO, "%s has been opened since this connection was", rail->name);
    else
        status = rail->crew.threads ? HAUL_OK : hire(rail);
    if (!status)
        LIST_INSERT_HEAD(&rail->qps, qp, in_rail);
    pthread_mutex_unlock(&rail->lock);
    if (status) {
        free(qp);
        return status;
    }
    rail->engine->qp_count++;
    *out = qp;
    return HAUL_OK;
}

void hv_qp_order(struct hv_qp *qp)
{
    pthread_mutex_lock(&qp->rail->lock);
    queue_order(qp, false);
    pthread_mutex_unlock(&qp->rail->lock);
}

bool hv_qp_end(struct hv_qp *qp, bool was_used)
{
    struct hv_rail *rail = qp->rail;
    bool gone = false;

    if (was_used && !qp->doomed)
        hv_cq_slot_set_inbox(&qp->queues, NULL);
    pthread_mutex_lock(&rail->lock);
    if (!qp->doomed) {
        qp->doomed = true;
        rail->engine->qp_count--;
        if (!was_used)
            qp->conn = NULL;
        /* A failover or a revocation waits for a used one. */
        if (!qp->busy)
            queue_order(qp, was_used);
    } else {
        gone = !qp->busy;
    }
    pthread_mutex_unlock(&rail->lock);
    if (gone)
        free(qp);
    return gone || !was_used;
}

void hv_rail_port_down(struct hv_rail *rail)
{
    struct hv_qp *qp;

    pthread_mutex_lock(&rail->lock);
    LIST_FOREACH(qp, &rail->qps, in_rail) {
        qp->port_down = true;
        if (qp->conn)
            hw_conn_wake(qp->conn);
    }
    pthread_mutex_unlock(&rail->lock);
}
