/*
 * A rail's workers: the threads that create, connect and destroy its queue pairs.
 *
 * One thread is enough, but connecting blocks for a second where the peer's address does not
 * resolve. So another starts whenever a work item waits and all threads are connecting.
 */
#include <stdio.h>
#include <stdlib.h>

#include "verbs_backend/qp/qp.h"

#define MAX_THREADS 256

/* Creates and connects a queue pair. The caller holds the rail's lock, which this drops meanwhile.
 */
static void prepare(struct hv_rail *rail, struct hv_qp *qp)
{
    pthread_mutex_unlock(&rail->lock);

    int status = qp->queues.qp ? HAUL_OK : hv_qp_create(qp);

    pthread_mutex_lock(&rail->lock);
    if (!status && qp->has_peer) {
        rail->connecting++;
        if (rail->workers.queued)
            hw_workqueue_wake(&rail->workers, rail->connecting + 1);
        pthread_mutex_unlock(&rail->lock);
        status = hv_qp_connect(qp);
        pthread_mutex_lock(&rail->lock);
        rail->connecting--;
    }
    if (status)
        snprintf(qp->reason, sizeof(qp->reason), "%s", hw_error());
}

static void work(struct hw_workqueue *queue, struct hw_work *item)
{
    struct hv_qp *qp = HW_CONTAINER(item, struct hv_qp, work);
    struct hv_rail *rail = qp->rail;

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

/* Hands a queue pair to the workers. The caller holds the rail's lock. */
static void submit(struct hv_qp *qp, bool first)
{
    qp->busy = true;
    qp->work.run = work;
    hw_work_add(&qp->rail->workers, &qp->work, first);
    hw_workqueue_wake(&qp->rail->workers, qp->rail->connecting + 1);
}

void hv_rail_init_workers(struct hv_rail *rail)
{
    cpu_set_t near;

    hw_workqueue_init(&rail->workers, &rail->lock, "haul-verbs", MAX_THREADS);
    rail->workers.shrinks = true;
    if (!hw_topo_node_cpus(rail->engine->sysfs, rail->place.node, &near))
        return;
    /* They stay within the CPUs that the host gave us. */
    CPU_AND(&near, &near, &rail->workers.cpus);
    if (CPU_COUNT(&near))
        rail->workers.cpus = near;
}

void hv_rail_stop_workers(struct hv_rail *rail)
{
    hw_workqueue_stop(&rail->workers);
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
        status = hw_workqueue_wake(&rail->workers, 1);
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

void hv_qp_submit(struct hv_qp *qp)
{
    pthread_mutex_lock(&qp->rail->lock);
    submit(qp, false);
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
            submit(qp, was_used);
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
