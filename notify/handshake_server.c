/* Decides what a client must prove, checks that, and greets or refuses it. */
#include "notify/handshake_server.h"

#include "notify/ticket.h"
#include "plugin/base/error.h"

struct secret {
    uint8_t bytes[NT_KEY_SIZE];
    size_t length; /* 0 if the client has nothing to prove */
};

/*
 * Without a key, the rendezvous port only names the agent. The client then asks at the Unix socket,
 * where the kernel tells each end the other's user.
 */
static int rendezvous_secret(const struct nt_server *server, const struct nt_self *self,
                             bool sealed, struct secret *secret)
{
    if (server->port == NT_PORT_TCP || !self->has_rendezvous)
        return hw_fail(HAUL_EDENIED, "this is not the port of the option listen");
    if (sealed != (self->key[0] != 0))
        return hw_fail(HAUL_EDENIED,
                       sealed ? "a key was given, but the listener has none" : "missing key");
    if (!sealed && server->request.same_host && !server->request.same_user)
        return hw_fail(HAUL_EDENIED, "without the option key, it admits only its own user");
    secret->length = sealed ? NT_KEY_SIZE : 0;
    memcpy(secret->bytes, self->rendezvous_key, NT_KEY_SIZE);
    return HAUL_OK;
}

static int find_secret(const struct nt_server *server, const struct nt_self *self,
                       const struct nt_opening *opening, struct secret *secret)
{
    bool local = server->request.same_host;

    if (opening->purpose == NT_RENDEZVOUS)
        return rendezvous_secret(server, self, opening->sealed, secret);
    if (opening->agent_id != self->contact.id)
        return hw_fail(HAUL_ELOST, "it asked for another agent");
    if (opening->purpose == NT_PROBE)
        return HAUL_OK;
    if (local && (self->tcp_only || opening->purpose != NT_OPEN))
        return hw_fail(HAUL_EDENIED, "that request must come over TCP");
    if (!local && !opening->sealed)
        return hw_fail(HAUL_EDENIED, "it takes nothing unencrypted over TCP");
    secret->length = NT_TOKEN_SIZE;
    if (opening->purpose != NT_OPEN)
        return nt_ticket_token(self, &opening->identity, secret->bytes);
    if (self->find_token)
        return self->find_token(self, &opening->identity, secret->bytes);
    memcpy(secret->bytes, self->contact.token, NT_TOKEN_SIZE);
    return HAUL_OK;
}

/* Checks the rest of an opening, and appends our answer to it. */
static int check_proof(struct nt_server *server, const struct nt_opening *opening,
                       const struct secret *secret, const struct hw_reader *proof,
                       struct hw_writer *out)
{
    int status;

    if (opening->sealed) {
        status = nt_opening_start_tls(opening, true, secret->bytes, secret->length, &server->tls);
        if (!status)
            status =
                nt_tls_step(server->tls, proof->data, proof->left, out, &server->request.seals);
    } else {
        bool equal = proof->left == secret->length &&
                     nt_secret_equal(proof->data, secret->bytes, secret->length);

        status = equal ? HAUL_OK : HAUL_EDENIED;
    }
    if (status == HAUL_EDENIED)
        return hw_fail(status, opening->purpose == NT_RENDEZVOUS ? "wrong key" : "wrong token");
    return status < 0 ? status : HAUL_OK;
}

static struct hw_writer begin_greeting(struct nt_handshake_msg *msg, const struct nt_self *self,
                                       int status)
{
    struct hw_writer body = nt_handshake_msg_begin(msg);

    hw_put_int(&body, (uint32_t)status, 4);
    hw_put_int(&body, self->contact.id, 8);
    return body;
}

static int on_opening(struct nt_server *server, const struct nt_self *self)
{
    struct nt_conn_request *request = &server->request;
    struct hw_reader in = nt_handshake_msg_body(&server->msg);
    struct nt_handshake_msg greeting;
    struct hw_writer body = begin_greeting(&greeting, self, HAUL_OK);
    struct secret secret = {.length = 0};
    struct nt_opening opening;
    int status = nt_opening_get(&in, &opening) ? find_secret(server, self, &opening, &secret)
                                               : hw_fail(HAUL_EIO, "its opening is malformed");

    if (!status && secret.length)
        status = check_proof(server, &opening, &secret, &in, &body);

    /* Over TCP, a client that has nothing to prove gets nothing but the greeting. */
    bool goes_on = secret.length || (request->same_host && opening.purpose == NT_RENDEZVOUS);

    explicit_bzero(&secret, sizeof(secret));
    if (status) {
        hw_log(HAUL_LOG_INFO, "refused a connection: %s", hw_error());
        body = begin_greeting(&greeting, self, status);
        hw_put(&body, hw_error(), strlen(hw_error()));
    }
    nt_handshake_msg_end(&greeting, &body);
    if (nt_handshake_msg_send(request->fd, &greeting, -1) || status || !goes_on)
        return HAUL_ELOST;
    request->identity = opening.identity;
    request->hello.purpose = opening.purpose;
    server->greeted = true;
    server->msg.length = 0;
    return HAUL_PENDING;
}

/* An opening can be replayed. Only TLS's last flight shows that the client holds the secret. */
static int on_hello(struct nt_server *server)
{
    struct nt_conn_request *request = &server->request;
    struct hw_reader in = nt_handshake_msg_body(&server->msg);
    struct hw_writer nothing = hw_writer_on(NULL, SIZE_MAX);
    size_t length = hw_get_int(&in, 2);
    const void *tls_finished = hw_take(&in, length);

    if (in.bad || (server->tls && nt_tls_step(server->tls, tls_finished, length, &nothing,
                                              &request->seals) != HAUL_OK))
        return hw_fail(HAUL_EDENIED, "it did not finish the handshake");
    return nt_hello_get(&in, &request->seals.in, &request->hello);
}

int nt_server_step(struct nt_server *server, const struct nt_self *self)
{
    int status = nt_handshake_msg_receive(server->request.fd, &server->msg, NULL);

    if (server->greeted)
        return status ? status : on_hello(server);
    status = nt_handshake_msg_refuse_version(server->request.fd, &server->msg, status);
    if (status == HAUL_EVERSION)
        hw_log(HAUL_LOG_INFO, "refused a connection: %s", hw_error());
    return status ? status : on_opening(server, self);
}

void nt_server_end(struct nt_server *server)
{
    nt_tls_free(&server->tls);
    nt_seals_end(&server->request.seals);
}

int nt_conn_request_reply(struct nt_conn_request *request, const struct nt_welcome *welcome,
                          int passed_fd)
{
    struct nt_handshake_msg msg;
    struct hw_writer body = nt_handshake_msg_begin(&msg);
    int status = nt_welcome_put(&body, &request->seals.out, welcome);

    nt_handshake_msg_end(&msg, &body);
    return status ? status : nt_handshake_msg_send(request->fd, &msg, passed_fd);
}
