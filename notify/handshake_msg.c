/* Sends and receives the messages of a handshake, and turns other protocols away. */
#include "notify/handshake_msg.h"

#include "notify/socket.h"
#include "plugin/base/error.h"
#include "plugin/base/util.h"

#define MAGIC "\x89HWY"
#define MAGIC_1 "HAUL" /* of protocol 1, whose listener spoke first */
#define MAGIC_SIZE 4
#define CHECK_SIZE 4

/* FNV-1a. */
static uint32_t checksum(const uint8_t *bytes, size_t length)
{
    uint32_t sum = 2166136261u;

    for (size_t i = 0; i < length; i++)
        sum = (uint32_t)((uint64_t)(sum ^ bytes[i]) * 16777619u);
    return sum;
}

struct hw_writer nt_handshake_msg_begin(struct nt_handshake_msg *msg)
{
    return hw_writer_on(msg->bytes + NT_HANDSHAKE_MSG_HEAD,
                        NT_HANDSHAKE_MSG_SIZE - NT_HANDSHAKE_MSG_HEAD);
}

void nt_handshake_msg_end(struct nt_handshake_msg *msg, const struct hw_writer *body)
{
    struct hw_writer out = hw_writer_on(msg->bytes, NT_HANDSHAKE_MSG_HEAD);
    size_t length = body->bad ? 0 : body->used;

    hw_put(&out, MAGIC, MAGIC_SIZE);
    hw_put_int(&out, NT_VERSION, 2);
    hw_put_int(&out, length, 2);
    hw_put_int(&out, checksum(body->data, length), CHECK_SIZE);
    hw_put_int(&out, checksum(msg->bytes, out.used), CHECK_SIZE);
    msg->length = NT_HANDSHAKE_MSG_HEAD + length;
}

struct hw_reader nt_handshake_msg_body(const struct nt_handshake_msg *msg)
{
    struct hw_reader in = hw_reader_on(msg->bytes, msg->length);

    hw_take(&in, NT_HANDSHAKE_MSG_HEAD);
    return in;
}

int nt_handshake_msg_send(int fd, const struct nt_handshake_msg *msg, int passed_fd)
{
    /* A new connection's buffer always has room for one message, so a short send is a failure. */
    if (nt_socket_send(fd, msg->bytes, msg->length, &passed_fd, passed_fd >= 0) !=
        (ssize_t)msg->length)
        return hw_fail(HAUL_EIO, "the handshake could not be sent: %m");
    return HAUL_OK;
}

static bool begins_as(const struct nt_handshake_msg *msg, const char *magic)
{
    return !memcmp(msg->bytes, magic, hw_min(msg->length, MAGIC_SIZE));
}

static int other_version(unsigned version)
{
    return hw_fail(HAUL_EVERSION,
                   "it speaks protocol %u, and this release speaks protocol %d: upgrade both ends "
                   "to the same release",
                   version, NT_VERSION);
}

/*
 * Checks the bytes so far, and returns as nt_handshake_msg_receive() does. With HAUL_PENDING,
 * `*total` is the length to read up to next.
 */
static int examine(const struct nt_handshake_msg *msg, size_t *total)
{
    struct hw_reader in = hw_reader_on(msg->bytes, msg->length);

    *total = NT_HANDSHAKE_MSG_HEAD;
    if (begins_as(msg, MAGIC_1))
        return msg->length < MAGIC_SIZE ? HAUL_PENDING : other_version(1);
    if (!begins_as(msg, MAGIC))
        return hw_fail(HAUL_EBLOB, "it does not speak Haulway's protocol");
    if (msg->length < NT_HANDSHAKE_MSG_HEAD)
        return HAUL_PENDING;
    hw_take(&in, MAGIC_SIZE);

    unsigned version = (unsigned)hw_get_int(&in, 2);
    size_t length = hw_get_int(&in, 2);
    uint32_t body_sum = (uint32_t)hw_get_int(&in, CHECK_SIZE);

    if (hw_get_int(&in, CHECK_SIZE) == checksum(msg->bytes, NT_HANDSHAKE_MSG_HEAD - CHECK_SIZE)) {
        if (version != NT_VERSION)
            return other_version(version);
        *total += length;
        if (*total <= NT_HANDSHAKE_MSG_SIZE && msg->length < *total)
            return HAUL_PENDING;
        if (msg->length == *total && body_sum == checksum(in.data, length))
            return HAUL_OK;
    }
    return hw_fail(HAUL_EIO, "its handshake arrived damaged");
}

int nt_handshake_msg_receive(int fd, struct nt_handshake_msg *msg, int *passed_fd)
{
    size_t total;
    int status;

    while ((status = examine(msg, &total)) == HAUL_PENDING) {
        unsigned room = passed_fd && *passed_fd < 0;
        ssize_t got =
            nt_socket_receive(fd, msg->bytes + msg->length, total - msg->length, passed_fd, &room);

        if (nt_socket_would_block(got))
            break;
        if (got < 0)
            return hw_fail(HAUL_EIO, "%m");
        if (!got)
            return hw_fail(HAUL_EIO, "it hung up during the handshake");
        msg->length += (size_t)got;
    }
    return status;
}

int nt_handshake_msg_refuse_version(int fd, const struct nt_handshake_msg *msg, int status)
{
    /* Protocol 1's greeting: its length, the lowest and the highest version, and an empty rest. */
    static const uint8_t greeting_1[34] = {'H', 'A', 'U', 'L', 28, 0, NT_VERSION, 0, NT_VERSION};
    struct nt_handshake_msg empty;
    struct hw_writer body = nt_handshake_msg_begin(&empty);

    /* A client of protocol 1 sends its first byte when it has not been greeted for 20 ms. */
    if (msg->length && begins_as(msg, MAGIC_1)) {
        nt_socket_send(fd, greeting_1, sizeof(greeting_1), NULL, 0);
        return other_version(1);
    }
    if (status == HAUL_EVERSION) {
        nt_handshake_msg_end(&empty, &body);
        nt_socket_send(fd, empty.bytes, empty.length, NULL, 0);
    }
    return status;
}
