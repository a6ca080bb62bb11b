/* Encodes and decodes the messages of the handshake. */
#include "notify/handshake.h"

#include "plugin/base/error.h"
#include "plugin/base/text.h"

#define IDENTITY_PREFIX "haulway 2"

void nt_opening_put(struct hw_writer *out, const struct nt_opening *opening)
{
    hw_put_int(out, opening->purpose, 1);
    hw_put_int(out, opening->sealed, 1);
    hw_put_int(out, opening->agent_id, 8);
    hw_put_int(out, opening->identity.length, 1);
    hw_put(out, opening->identity.bytes, opening->identity.length);
}

bool nt_opening_get(struct hw_reader *in, struct nt_opening *opening)
{
    *opening = (struct nt_opening){.purpose = (uint8_t)hw_get_int(in, 1)};
    opening->sealed = hw_get_int(in, 1);
    opening->agent_id = hw_get_int(in, 8);
    opening->identity.length = (uint8_t)hw_get_int(in, 1);
    if (opening->identity.length > NT_IDENTITY_SIZE)
        return false;
    hw_get(in, opening->identity.bytes, opening->identity.length);
    return !in->bad && opening->purpose <= NT_DATA;
}

int nt_opening_start_tls(const struct nt_opening *opening, bool is_listener, const void *secret,
                         size_t secret_length, struct nt_tls **tls)
{
    uint8_t identity[NT_TLS_IDENTITY_SIZE];
    struct hw_writer out = hw_writer_on(identity, sizeof(identity));

    hw_put(&out, IDENTITY_PREFIX, strlen(IDENTITY_PREFIX));
    nt_opening_put(&out, opening);
    return nt_tls_start(is_listener, identity, out.used, secret, secret_length, tls);
}

static int put_sealed(struct hw_writer *out, struct nt_seal *seal, const struct hw_writer *fields)
{
    uint8_t record[NT_HANDSHAKE_MSG_SIZE + NT_RECORD_EXTRA];
    int status = fields->bad ? hw_fail(HAUL_ELIMIT, "a handshake's message is too long") : HAUL_OK;

    if (!status && !seal->cipher)
        hw_put(out, fields->data, fields->used);
    else if (!status && !(status = nt_seal_put(seal, &(struct iovec){fields->data, fields->used},
                                               fields->used, record)))
        hw_put(out, record, fields->used + NT_RECORD_EXTRA);
    return status;
}

/* Decrypts a record in place, and points `in` at its contents. Returns false unless it verifies. */
static bool unseal(struct hw_reader *in, struct nt_seal *seal)
{
    size_t length;

    if (in->bad || !seal->cipher)
        return !in->bad;
    if (nt_record_find(in->data, in->left, &length))
        return false;

    uint8_t *contents = (uint8_t *)in->data + NT_RECORD_HEAD;

    if (nt_seal_get(seal, in->data, length, contents))
        return false;
    *in = hw_reader_on(contents, length);
    return true;
}

int nt_hello_put(struct hw_writer *out, struct nt_seal *seal, const struct nt_hello *hello)
{
    uint8_t bytes[NT_HANDSHAKE_MSG_SIZE];
    struct hw_writer fields = hw_writer_on(bytes, sizeof(bytes));

    hw_put_int(&fields, hello->agent_id, 8);
    hw_put_int(&fields, hello->link_id, 8);
    hw_put_int(&fields, hello->received, 8);
    hw_put_int(&fields, hello->notify_window, 8);
    hw_put_int(&fields, hello->port, 2);
    hw_put(&fields, &hello->source.ip, sizeof(hello->source.ip));
    hw_put_int(&fields, hello->source.port, 2);
    hw_put_int(&fields, hello->engine, 1);
    hw_put_int(&fields, hello->tag, 8);
    hw_put_text(&fields, hello->name);
    return put_sealed(out, seal, &fields);
}

int nt_hello_get(struct hw_reader *in, struct nt_seal *seal, struct nt_hello *hello)
{
    if (!unseal(in, seal))
        return hw_fail(HAUL_EIO, "its hello did not verify");
    hello->agent_id = hw_get_int(in, 8);
    hello->link_id = hw_get_int(in, 8);
    hello->received = hw_get_int(in, 8);
    hello->notify_window = hw_get_int(in, 8);
    hello->port = (uint16_t)hw_get_int(in, 2);
    hw_get(in, &hello->source.ip, sizeof(hello->source.ip));
    hello->source.port = (uint16_t)hw_get_int(in, 2);
    hello->engine = (uint8_t)hw_get_int(in, 1);
    hello->tag = hw_get_int(in, 8);

    size_t length = hw_get_text(in, hello->name);

    hw_text_clean(hello->name, sizeof(hello->name), hello->name, length);
    return in->bad ? hw_fail(HAUL_EIO, "its hello is malformed") : HAUL_OK;
}

int nt_welcome_put(struct hw_writer *out, struct nt_seal *seal, const struct nt_welcome *welcome)
{
    uint8_t bytes[NT_HANDSHAKE_MSG_SIZE - NT_HANDSHAKE_MSG_HEAD - NT_RECORD_EXTRA];
    struct hw_writer fields = hw_writer_on(bytes, sizeof(bytes));

    hw_put_int(&fields, (uint32_t)welcome->status, 4);
    hw_put_int(&fields, welcome->received, 8);
    hw_put_int(&fields, welcome->notify_window, 8);
    hw_put_int(&fields, welcome->relayed, 1);
    hw_put(&fields, &welcome->ticket, sizeof(welcome->ticket));
    hw_put_int(&fields, welcome->body_length, 2);
    hw_put(&fields, welcome->body, welcome->body_length);
    return put_sealed(out, seal, &fields);
}

int nt_welcome_get(struct hw_reader *in, struct nt_seal *seal, struct nt_welcome *welcome)
{
    if (!unseal(in, seal))
        return hw_fail(HAUL_EIO, "its welcome did not verify");
    welcome->status = hw_status_from_wire(hw_get_int(in, 4));
    welcome->received = hw_get_int(in, 8);
    welcome->notify_window = hw_get_int(in, 8);
    welcome->relayed = hw_get_int(in, 1);
    hw_get(in, &welcome->ticket, sizeof(welcome->ticket));
    welcome->body_length = hw_get_int(in, 2);
    welcome->body = hw_take(in, welcome->body_length);
    return in->bad ? hw_fail(HAUL_EIO, "its welcome is malformed") : HAUL_OK;
}
