/* Sends the opening and the hello, and checks the listener's answers to them. */
#include "notify/caller.h"

#include "plugin/base/error.h"

static int send_letter(struct nt_caller *caller, int fd, const struct hw_writer *body)
{
    nt_letter_end(&caller->letter, body);

    int status = nt_letter_send(fd, &caller->letter, -1);

    caller->letter.length = 0;
    return status;
}

int nt_caller_open(struct nt_caller *caller, int fd, const struct nt_opening *opening,
                   const void *secret, size_t secret_length)
{
    struct hw_writer body = nt_letter_begin(&caller->letter);
    int status = HAUL_OK;

    caller->opening = *opening;
    caller->refused = false;
    caller->flight_length = 0;
    nt_opening_put(&body, opening);
    if (opening->sealed)
        status = nt_opening_start_tls(opening, false, secret, secret_length, &caller->tls);
    else if (opening->purpose == NT_OPEN)
        hw_put(&body, secret, secret_length);
    if (!status && opening->sealed)
        status = nt_tls_step(caller->tls, NULL, 0, &body, &caller->seals);
    return status < 0 ? status : send_letter(caller, fd, &body);
}

static int refusal(struct nt_caller *caller, int status, const void *reason, size_t length)
{
    caller->refused = true;
    return hw_fail(status, "it refused: %.*s", (int)length, (const char *)reason);
}

/* A greeting that fails here may be a replay, or an impostor's, so it is no refusal. */
static int finish_tls(struct nt_caller *caller, const struct hw_reader *in)
{
    struct hw_writer flight = hw_writer_on(caller->flight, sizeof(caller->flight));
    int status = nt_tls_step(caller->tls, in->data, in->left, &flight, &caller->seals);

    if (status == HAUL_PENDING || flight.bad)
        status = hw_fail(HAUL_EIO, "its TLS handshake is incomplete");
    caller->flight_length = status ? 0 : flight.used;
    return status ? HAUL_EIO : HAUL_OK;
}

int nt_caller_hear_greeting(struct nt_caller *caller, int fd)
{
    bool meets = caller->opening.purpose == NT_MEET;
    int status = nt_letter_receive(fd, &caller->letter, NULL);

    /* The agent that made a blob of this release speaks its protocol. */
    if (status == HAUL_EVERSION) {
        caller->refused = meets;
        return meets ? status : HAUL_EBLOB;
    }
    if (status)
        return status;

    struct hw_reader in = nt_letter_body(&caller->letter);

    status = hw_status_from_wire(hw_get_int(&in, 4));
    caller->listener_id = hw_get_int(&in, 8);
    if (in.bad)
        return hw_fail(HAUL_EIO, "its greeting is malformed");
    if (!meets && caller->listener_id != caller->opening.agent_id)
        return hw_fail(HAUL_EBLOB, "another agent listens there now");
    if (status)
        return refusal(caller, status, in.data, in.left);
    return caller->opening.sealed ? finish_tls(caller, &in) : HAUL_OK;
}

int nt_caller_say_hello(struct nt_caller *caller, int fd, const struct nt_hello *hello)
{
    struct hw_writer body = nt_letter_begin(&caller->letter);

    nt_tls_free(&caller->tls);
    hw_put_int(&body, caller->flight_length, 2);
    hw_put(&body, caller->flight, caller->flight_length);

    int status = nt_hello_put(&body, &caller->seals.out, hello);

    return status ? status : send_letter(caller, fd, &body);
}

int nt_caller_hear_welcome(struct nt_caller *caller, int fd, struct nt_welcome *welcome,
                           int *passed_fd)
{
    int status = nt_letter_receive(fd, &caller->letter, passed_fd);

    if (status)
        return status < 0 ? HAUL_EIO : status;

    struct hw_reader in = nt_letter_body(&caller->letter);

    status = nt_welcome_get(&in, &caller->seals.in, welcome);
    if (!status && welcome->status)
        return refusal(caller, welcome->status, welcome->body, welcome->body_length);
    return status;
}

void nt_caller_end(struct nt_caller *caller)
{
    nt_tls_free(&caller->tls);
    nt_seals_end(&caller->seals);
}
