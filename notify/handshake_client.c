/* Sends the opening and the hello, and checks the listener's answers to them. */
#include "notify/handshake_client.h"

#include "plugin/base/error.h"

static int send_msg(struct nt_client *client, int fd, const struct hw_writer *body)
{
    nt_handshake_msg_end(&client->msg, body);

    int status = nt_handshake_msg_send(fd, &client->msg, -1);

    client->msg.length = 0;
    return status;
}

int nt_client_send_opening(struct nt_client *client, int fd, const struct nt_opening *opening,
                           const void *secret, size_t secret_length)
{
    struct hw_writer body = nt_handshake_msg_begin(&client->msg);
    int status = HAUL_OK;

    client->opening = *opening;
    client->refused = false;
    client->tls_finished_length = 0;
    nt_opening_put(&body, opening);
    if (opening->sealed)
        status = nt_opening_start_tls(opening, false, secret, secret_length, &client->tls);
    else if (opening->purpose == NT_OPEN)
        hw_put(&body, secret, secret_length);
    if (!status && opening->sealed)
        status = nt_tls_step(client->tls, NULL, 0, &body, &client->seals);
    return status < 0 ? status : send_msg(client, fd, &body);
}

static int refusal(struct nt_client *client, int status, const void *reason, size_t length)
{
    client->refused = true;
    return hw_fail(status, "it refused: %.*s", (int)length, (const char *)reason);
}

/* A greeting that fails TLS may be a replay or an impostor's, so it does not count as a refusal. */
static int finish_tls(struct nt_client *client, const struct hw_reader *in)
{
    struct hw_writer tls_finished =
        hw_writer_on(client->tls_finished, sizeof(client->tls_finished));
    int status = nt_tls_step(client->tls, in->data, in->left, &tls_finished, &client->seals);

    if (status == HAUL_PENDING || tls_finished.bad)
        status = hw_fail(HAUL_EIO, "its TLS handshake is incomplete");
    client->tls_finished_length = status ? 0 : tls_finished.used;
    return status ? HAUL_EIO : HAUL_OK;
}

int nt_client_receive_greeting(struct nt_client *client, int fd)
{
    bool has_rendezvous = client->opening.purpose == NT_RENDEZVOUS;
    int status = nt_handshake_msg_receive(fd, &client->msg, NULL);

    /* We loaded this agent's blob, so it speaks our version: another agent has answered. */
    if (status == HAUL_EVERSION) {
        client->refused = has_rendezvous;
        return has_rendezvous ? status : HAUL_EBLOB;
    }
    if (status)
        return status;

    struct hw_reader in = nt_handshake_msg_body(&client->msg);

    status = hw_status_from_wire(hw_get_int(&in, 4));
    client->listener_id = hw_get_int(&in, 8);
    if (in.bad)
        return hw_fail(HAUL_EIO, "its greeting is malformed");
    if (!has_rendezvous && client->listener_id != client->opening.agent_id)
        return hw_fail(HAUL_EBLOB, "another agent listens there now");
    if (status)
        return refusal(client, status, in.data, in.left);
    return client->opening.sealed ? finish_tls(client, &in) : HAUL_OK;
}

int nt_client_send_hello(struct nt_client *client, int fd, const struct nt_hello *hello)
{
    struct hw_writer body = nt_handshake_msg_begin(&client->msg);

    nt_tls_free(&client->tls);
    hw_put_int(&body, client->tls_finished_length, 2);
    hw_put(&body, client->tls_finished, client->tls_finished_length);

    int status = nt_hello_put(&body, &client->seals.out, hello);

    return status ? status : send_msg(client, fd, &body);
}

int nt_client_receive_welcome(struct nt_client *client, int fd, struct nt_welcome *welcome,
                              int *passed_fd)
{
    int status = nt_handshake_msg_receive(fd, &client->msg, passed_fd);

    if (status)
        return status < 0 ? HAUL_EIO : status;

    struct hw_reader in = nt_handshake_msg_body(&client->msg);

    status = nt_welcome_get(&in, &client->seals.in, welcome);
    if (!status && welcome->status)
        return refusal(client, welcome->status, welcome->body, welcome->body_length);
    return status;
}

void nt_client_end(struct nt_client *client)
{
    nt_tls_free(&client->tls);
    nt_seals_end(&client->seals);
}
