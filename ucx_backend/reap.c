/* Closes and frees the connections that core has let go of, once UCX is done with them. */
#include <stdlib.h>

#include "ucx_backend/ucx.h"

void hw_ucx_conn_destroy(struct ucx_conn *conn)
{
    hw_ucx_receive_clear(conn);
    hw_ucx_chunk_put(conn->worker, conn->pipe.filling);
    for (int i = 0; i < UCX_SENDS; i++)
        hw_ucx_chunk_put(conn->worker, conn->pipe.sending[i]);
    hw_index_remove(&conn->worker->conns, &conn->in_worker);
    free(conn->peer.address);
    free(conn);
}

/*
 * Takes a retired connection one step towards its end: wait for its requests, flush, close. The
 * steps never overlap, because UCX 1.22 crashes on a flush that began during wireup and outlives
 * its endpoint.
 */
static void retire_step(struct ucx_conn *conn)
{
    if (conn->requests)
        return;
    if (conn->endpoint_failed || conn->flushing) {
        hw_ucx_endpoint_close(conn, true);
    } else if (conn->has_received || hw_now() >= conn->held_until) {
        conn->flushing = true;
        hw_ucx_endpoint_close(conn, false);
    }
}

void hw_ucx_retire(struct ucx_conn *conn)
{
    conn->retired = true;
    conn->worker->requests -= conn->requests;
    hw_index_add(&conn->worker->retired, &conn->in_retired, 0, conn->slot);
}

void hw_ucx_reap(struct ucx_worker *worker)
{
    struct hw_index_node *first;

    while (hw_index_count(&worker->retired) &&
           (first = hw_index_at(&worker->retired, 0))->major <= (uint64_t)hw_now()) {
        struct ucx_conn *conn = HW_CONTAINER(first, struct ucx_conn, in_retired);

        retire_step(conn);
        if (conn->ep || conn->requests) {
            ucx_reap_at(conn, conn->requests ? INT64_MAX : conn->held_until);
        } else {
            hw_index_remove(&worker->retired, first);
            hw_ucx_conn_destroy(conn);
            hw_ucx_chunk_trim(worker);
        }
    }
}
