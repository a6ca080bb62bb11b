/* Encodes, decodes, sends and receives the messages of the handshake. */
#include "notify/handshake.h"

#include "notify/socket.h"
#include "plugin/base/error.h"
#include "plugin/base/text.h"
#include "plugin/base/util.h"
#include "plugin/base/wire.h"

#define MAGIC_SIZE 4
#define HEADER_SIZE 6

static struct hw_writer begin(struct nt_letter *letter)
{
    return hw_writer_on(letter->bytes + HEADER_SIZE, NT_LETTER_SIZE - HEADER_SIZE);
}

static void end(struct nt_letter *letter, const struct hw_writer *body)
{
    struct hw_writer out = hw_writer_on(letter->bytes, HEADER_SIZE);
    size_t length = body->bad ? 0 : body->used;

    hw_put(&out, NT_MAGIC, MAGIC_SIZE);
    hw_put_int(&out, length, 2);
    letter->length = HEADER_SIZE + length;
}

static struct hw_reader body_of(const struct nt_letter *letter)
{
    struct hw_reader in = hw_reader_on(letter->bytes, letter->length);

    hw_take(&in, HEADER_SIZE);
    return in;
}

void nt_greeting_encode(const struct nt_greeting *greeting, struct nt_letter *out)
{
    struct hw_writer body = begin(out);

    hw_put_int(&body, greeting->min_version, 2);
    hw_put_int(&body, greeting->max_version, 2);
    hw_put_int(&body, greeting->agent_id, 8);
    hw_put(&body, greeting->challenge, NT_CHALLENGE_SIZE);
    end(out, &body);
}

bool nt_greeting_decode(const struct nt_letter *in, struct nt_greeting *greeting)
{
    struct hw_reader body = body_of(in);

    greeting->min_version = (uint16_t)hw_get_int(&body, 2);
    greeting->max_version = (uint16_t)hw_get_int(&body, 2);
    greeting->agent_id = hw_get_int(&body, 8);
    hw_get(&body, greeting->challenge, NT_CHALLENGE_SIZE);
    return !body.bad;
}

void nt_hello_encode(const struct nt_hello *hello, struct nt_letter *out)
{
    struct hw_writer body = begin(out);

    hw_put_int(&body, hello->version, 2);
    hw_put_int(&body, hello->purpose, 1);
    hw_put(&body, hello->proof, NT_PROOF_SIZE);
    hw_put_int(&body, hello->agent_id, 8);
    hw_put_int(&body, hello->link_id, 8);
    hw_put_int(&body, hello->received, 8);
    hw_put_int(&body, hello->window, 8);
    hw_put_int(&body, hello->port, 2);
    hw_put_text(&body, hello->name);
    hw_put(&body, hello->identity.bytes, hello->identity.length);
    end(out, &body);
}

bool nt_hello_decode(const struct nt_letter *in, struct nt_hello *hello)
{
    struct hw_reader body = body_of(in);

    hello->version = (uint16_t)hw_get_int(&body, 2);
    hello->purpose = (uint8_t)hw_get_int(&body, 1);
    hw_get(&body, hello->proof, NT_PROOF_SIZE);
    hello->agent_id = hw_get_int(&body, 8);
    hello->link_id = hw_get_int(&body, 8);
    hello->received = hw_get_int(&body, 8);
    hello->window = hw_get_int(&body, 8);
    hello->port = (uint16_t)hw_get_int(&body, 2);

    size_t length = hw_get_text(&body, hello->name);

    hw_text_clean(hello->name, sizeof(hello->name), hello->name, length);
    hello->identity.length = (uint8_t)hw_min(body.left, NT_IDENTITY_SIZE);
    hw_get(&body, hello->identity.bytes, hello->identity.length);
    return !body.bad;
}

void nt_welcome_encode(const struct nt_welcome *welcome, struct nt_letter *out)
{
    struct hw_writer body = begin(out);

    hw_put_int(&body, (uint32_t)welcome->status, 4);
    hw_put(&body, welcome->proof, NT_PROOF_SIZE);
    hw_put_int(&body, welcome->received, 8);
    hw_put_int(&body, welcome->window, 8);
    hw_put_int(&body, welcome->body_length, 2);
    hw_put(&body, welcome->body, welcome->body_length);
    if (welcome->features)
        hw_put_int(&body, welcome->features, 4);
    end(out, &body);
}

bool nt_welcome_decode(const struct nt_letter *in, struct nt_welcome *welcome)
{
    struct hw_reader body = body_of(in);

    welcome->status = hw_status_from_wire(hw_get_int(&body, 4));
    hw_get(&body, welcome->proof, NT_PROOF_SIZE);
    welcome->received = hw_get_int(&body, 8);
    welcome->window = hw_get_int(&body, 8);
    welcome->body_length = hw_get_int(&body, 2);
    welcome->body = hw_take(&body, welcome->body_length);
    if (body.bad)
        return false;
    welcome->features = (uint32_t)hw_get_int(&body, 4); /* 0 if the message ends before it */
    return true;
}

int nt_letter_send(int fd, const struct nt_letter *letter, int passed_fd)
{
    /* A new connection's buffer always has room for one message, so a short send is a failure. */
    if (nt_socket_send(fd, letter->bytes, letter->length, &passed_fd, passed_fd >= 0) !=
        (ssize_t)letter->length)
        return hw_fail(HAUL_EIO, "the handshake could not be sent: %m");
    return HAUL_OK;
}

int nt_letter_receive(int fd, struct nt_letter *letter, int *passed_fd)
{
    for (;;) {
        struct hw_reader in = hw_reader_on(letter->bytes, letter->length);

        hw_take(&in, MAGIC_SIZE);

        size_t total = HEADER_SIZE + hw_get_int(&in, 2);

        if (total > NT_LETTER_SIZE ||
            memcmp(letter->bytes, NT_MAGIC, hw_min(letter->length, MAGIC_SIZE)) != 0)
            return hw_fail(HAUL_EBLOB, "it does not speak Haulway's protocol");
        if (letter->length == total)
            return HAUL_OK;

        unsigned room = passed_fd && *passed_fd < 0;
        ssize_t got = nt_socket_receive(fd, letter->bytes + letter->length, total - letter->length,
                                        passed_fd, &room);

        if (nt_socket_would_block(got))
            return HAUL_PENDING;
        if (got < 0)
            return hw_fail(HAUL_EIO, "%m");
        if (!got)
            return hw_fail(HAUL_EIO, "it hung up during the handshake");
        letter->length += (size_t)got;
    }
}
