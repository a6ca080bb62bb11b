/* Sends a message to the peer's engine, or fails the connection. Every layer does both. */
#include "verbs_backend/conn/conn.h"

int hv_malformed(const char *what)
{
    return hw_fail(HAUL_EIO, "the peer's verbs engine sent a malformed %s", what);
}

void hv_conn_fail(struct hv_conn *conn, int status)
{
    if (!conn->failed)
        hw_conn_fail(conn->core, status);
    conn->failed = true;
}

struct hw_writer hv_message_on(enum hv_message type, void *buffer, size_t size)
{
    struct hw_writer out = hw_writer_on(buffer, size);

    hw_put_int(&out, type, 1);
    return out;
}

void hv_conn_send(struct hv_conn *conn, const struct hw_writer *message)
{
    int status = hw_conn_send(conn->core, &(struct hw_msg){message->data, message->used});

    if (status)
        hv_conn_fail(conn, status);
}
