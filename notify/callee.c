/* Decides what a caller must prove, checks that, and greets or refuses it. */
#include "notify/callee.h"

#include "notify/ticket.h"
#include "plugin/base/error.h"

struct secret {
    uint8_t bytes[NT_KEY_SIZE];
    size_t length; /* 0 if the caller has nothing to prove */
};

/*
 * Without a key, the rendezvous port only names the agent. The caller then asks at the Unix socket,
 * where the kernel tells each end the other's user.
 */
static int meeting_secret(const struct nt_callee *callee, const struct nt_self *self, bool sealed,
                          struct secret *secret)
{
    if (callee->port == NT_PORT_TCP || !self->meets)
        return hw_fail(HAUL_EDENIED, "this is not the port of the option listen");
    if (sealed != (self->key[0] != 0))
        return hw_fail(HAUL_EDENIED,
                       sealed ? "a key was given, but the listener has none" : "missing key");
    if (!sealed && callee->arrival.same_host && !callee->arrival.same_user)
        return hw_fail(HAUL_EDENIED, "without the option key, it admits only its own user");
    secret->length = sealed ? NT_KEY_SIZE : 0;
    memcpy(secret->bytes, self->meeting_key, NT_KEY_SIZE);
    return HAUL_OK;
}

static int find_secret(const struct nt_callee *callee, const struct nt_self *self,
                       const struct nt_opening *opening, struct secret *secret)
{
    bool local = callee->arrival.same_host;

    if (opening->purpose == NT_MEET)
        return meeting_secret(callee, self, opening->sealed, secret);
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
static int check_proof(struct nt_callee *callee, const struct nt_opening *opening,
                       const struct secret *secret, const struct hw_reader *proof,
                       struct hw_writer *out)
{
    int status;

    if (opening->sealed) {
        status = nt_opening_start_tls(opening, true, secret->bytes, secret->length, &callee->tls);
        if (!status)
            status =
                nt_tls_step(callee->tls, proof->data, proof->left, out, &callee->arrival.seals);
    } else {
        bool equal = proof->left == secret->length &&
                     nt_secret_equal(proof->data, secret->bytes, secret->length);

        status = equal ? HAUL_OK : HAUL_EDENIED;
    }
    if (status == HAUL_EDENIED)
        return hw_fail(status, opening->purpose == NT_MEET ? "wrong key" : "wrong token");
    return status < 0 ? status : HAUL_OK;
}

static struct hw_writer begin_greeting(struct nt_letter *letter, const struct nt_self *self,
                                       int status)
{
    struct hw_writer body = nt_letter_begin(letter);

    hw_put_int(&body, (uint32_t)status, 4);
    hw_put_int(&body, self->contact.id, 8);
    return body;
}

static int on_opening(struct nt_callee *callee, const struct nt_self *self)
{
    struct nt_arrival *arrival = &callee->arrival;
    struct hw_reader in = nt_letter_body(&callee->letter);
    struct nt_letter greeting;
    struct hw_writer body = begin_greeting(&greeting, self, HAUL_OK);
    struct secret secret = {.length = 0};
    struct nt_opening opening;
    int status = nt_opening_get(&in, &opening) ? find_secret(callee, self, &opening, &secret)
                                               : hw_fail(HAUL_EIO, "its opening is malformed");

    if (!status && secret.length)
        status = check_proof(callee, &opening, &secret, &in, &body);

    /* Over TCP, a caller that has nothing to prove gets nothing but the greeting. */
    bool goes_on = secret.length || (arrival->same_host && opening.purpose == NT_MEET);

    explicit_bzero(&secret, sizeof(secret));
    /* A shortage here may pass, so the caller is left to try again. */
    if (status == HAUL_ERESOURCE)
        return status;
    if (status) {
        hw_log(HAUL_LOG_INFO, "refused a caller: %s", hw_error());
        body = begin_greeting(&greeting, self, status);
        hw_put(&body, hw_error(), strlen(hw_error()));
    }
    nt_letter_end(&greeting, &body);
    if (nt_letter_send(arrival->fd, &greeting, -1) || status || !goes_on)
        return HAUL_ELOST;
    arrival->identity = opening.identity;
    arrival->hello.purpose = opening.purpose;
    callee->greeted = true;
    callee->letter.length = 0;
    return HAUL_PENDING;
}

/* An opening can be replayed. Only TLS's last flight shows that the caller holds the secret. */
static int on_hello(struct nt_callee *callee)
{
    struct nt_arrival *arrival = &callee->arrival;
    struct hw_reader in = nt_letter_body(&callee->letter);
    struct hw_writer nothing = hw_writer_on(NULL, SIZE_MAX);
    size_t length = hw_get_int(&in, 2);
    const void *flight = hw_take(&in, length);

    if (in.bad || (callee->tls &&
                   nt_tls_step(callee->tls, flight, length, &nothing, &arrival->seals) != HAUL_OK))
        return hw_fail(HAUL_EDENIED, "it did not finish the handshake");
    return nt_hello_get(&in, &arrival->seals.in, &arrival->hello);
}

int nt_callee_step(struct nt_callee *callee, const struct nt_self *self)
{
    int status = nt_letter_receive(callee->arrival.fd, &callee->letter, NULL);

    if (callee->greeted)
        return status ? status : on_hello(callee);
    status = nt_letter_refuse_version(callee->arrival.fd, &callee->letter, status);
    if (status == HAUL_EVERSION)
        hw_log(HAUL_LOG_INFO, "refused a caller: %s", hw_error());
    return status ? status : on_opening(callee, self);
}

void nt_callee_end(struct nt_callee *callee)
{
    nt_tls_free(&callee->tls);
    nt_seals_end(&callee->arrival.seals);
}

int nt_arrival_welcome(struct nt_arrival *arrival, const struct nt_welcome *welcome, int passed_fd)
{
    struct nt_letter letter;
    struct hw_writer body = nt_letter_begin(&letter);
    int status = nt_welcome_put(&body, &arrival->seals.out, welcome);

    nt_letter_end(&letter, &body);
    return status ? status : nt_letter_send(arrival->fd, &letter, passed_fd);
}
