/*
 * What a server and a client parse before the other end has proved anything: the input as it is,
 * then in a valid envelope, and then as the flight of TLS behind valid fields. None of it may be
 * taken for a proof. Hellos and welcomes, which come after the proof, are parsed without one.
 */
#include <stdlib.h>
#include <unistd.h>

#include "notify/handshake_client.h"
#include "notify/handshake_server.h"
#include "plugin/base/text.h"
#include "test/fuzz/fuzz.h"

enum form { AS_IT_IS, IN_A_MESSAGE, AS_TLS_BYTES, FORMS };

static const struct nt_self self = {.contact = {0x1122334455667788, .token = {0xa5, 0x5a, 0xc3}},
                                    .key = "key",
                                    .has_rendezvous = true};
static const struct nt_opening opening = {NT_OPEN, true, 0x1122334455667788};

static void pair(int fds[2])
{
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds))
        abort();
}

/* `body` holds the fields that precede a flight. */
static void feed(int fd, enum form form, struct nt_handshake_msg *msg, struct hw_writer body,
                 const uint8_t *data, size_t length)
{
    if (form == IN_A_MESSAGE)
        body = nt_handshake_msg_begin(msg);
    hw_put(&body, data, length);
    nt_handshake_msg_end(msg, &body);
    send(fd, form == AS_IT_IS ? data : msg->bytes, form == AS_IT_IS ? length : msg->length, 0);
}

/* With `greeted`, the input follows a true opening, as it would after a replay. */
static void to_server(enum form form, bool greeted, const uint8_t *data, size_t length)
{
    struct nt_client client = {.tls = NULL};
    struct nt_handshake_msg msg;
    struct hw_writer body = nt_handshake_msg_begin(&msg);
    int fds[2];

    pair(fds);

    struct nt_server server = {NT_PORT_RENDEZVOUS, .request = {fds[1]}};

    if (greeted &&
        (nt_client_send_opening(&client, fds[0], &opening, self.contact.token, NT_TOKEN_SIZE) ||
         nt_server_step(&server, &self) != HAUL_PENDING))
        abort();
    if (greeted)
        hw_put_int(&body, length, 2);
    else
        nt_opening_put(&body, &opening);
    feed(fds[0], form, &msg, body, data, length);
    for (int i = 0, status = HAUL_PENDING; i < 2 && status == HAUL_PENDING; i++)
        if (!(status = nt_server_step(&server, &self)))
            abort();
    nt_server_end(&server);
    nt_client_end(&client);
    close(fds[0]);
    close(fds[1]);
}

static void to_client(enum form form, const uint8_t *data, size_t length)
{
    struct nt_client client = {.tls = NULL};
    struct nt_handshake_msg msg;
    struct hw_writer body = nt_handshake_msg_begin(&msg);
    int fds[2];

    pair(fds);
    hw_put_int(&body, HAUL_OK, 4);
    hw_put_int(&body, self.contact.id, 8);
    feed(fds[1], form, &msg, body, data, length);
    if (nt_client_send_opening(&client, fds[0], &opening, self.contact.token, NT_TOKEN_SIZE) ||
        !nt_client_receive_greeting(&client, fds[0]))
        abort();
    nt_client_end(&client);
    close(fds[0]);
    close(fds[1]);
}

static void after_the_proof(const uint8_t *data, size_t length)
{
    struct hw_reader in = hw_reader_on(data, length);
    struct nt_seal unused = {0};
    struct nt_hello hello;
    struct nt_welcome welcome;

    if (!nt_hello_get(&in, &unused, &hello) && !hw_text_is_plain(hello.name, strlen(hello.name)))
        abort();
    in = hw_reader_on(data, length);
    if (!nt_welcome_get(&in, &unused, &welcome) &&
        (welcome.status > 0 || (const uint8_t *)welcome.body + welcome.body_length > data + length))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    for (enum form form = 0; form < FORMS; form++)
        to_server(form, false, data, length);
    /* The remaining forms need a key exchange each, so an input gets one of them. */
    if (length % 2)
        to_server(length / 2 % FORMS, true, data, length);
    else
        to_client(length / 2 % FORMS, data, length);
    after_the_proof(data, length);
    return 0;
}
