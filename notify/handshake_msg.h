/*
 * The framing of the handshake's messages. Its checksums give no security. They let a client tell a
 * damaged message, after which it tries again, from a refusal, after which it does not.
 * docs/formats.md has the layout. Nothing here blocks or needs a lock.
 */
#ifndef NT_HANDSHAKE_MSG_H
#define NT_HANDSHAKE_MSG_H

#include "plugin/base/wire.h"

#define NT_VERSION 2
#define NT_HANDSHAKE_MSG_HEAD 16
#define NT_HANDSHAKE_MSG_SIZE 2048

/* One message as it travels, or as much of it as has arrived. */
struct nt_handshake_msg {
    uint8_t bytes[NT_HANDSHAKE_MSG_SIZE];
    size_t length;
};

/* Returns a writer for the message's body. */
struct hw_writer nt_handshake_msg_begin(struct nt_handshake_msg *msg);
/* Completes the message: fills in the header for the body that `body` has written. */
void nt_handshake_msg_end(struct nt_handshake_msg *msg, const struct hw_writer *body);
/* Returns a reader for the body of a whole message. */
struct hw_reader nt_handshake_msg_body(const struct nt_handshake_msg *msg);

/*
 * Sends a message, with the descriptor `passed_fd` unless that is -1. Returns HAUL_OK, or HAUL_EIO
 * with errno set.
 */
int nt_handshake_msg_send(int fd, const struct nt_handshake_msg *msg, int passed_fd);
/*
 * Reads more of one message, and never past its end. Set `msg->length` to 0 before each message. A
 * descriptor that comes with it is stored in `*passed_fd`, which may be NULL. Returns HAUL_OK when
 * it is whole, HAUL_PENDING before that, HAUL_EIO if it is damaged or the connection ended,
 * HAUL_EBLOB if it is not Haulway's, and HAUL_EVERSION if it is of another protocol version.
 */
int nt_handshake_msg_receive(int fd, struct nt_handshake_msg *msg, int *passed_fd);
/*
 * For a server, with the `status` of nt_handshake_msg_receive(). If the message is of another
 * protocol version, tells the client ours in a form that it understands, and returns HAUL_EVERSION.
 * Otherwise returns `status`.
 */
int nt_handshake_msg_refuse_version(int fd, const struct nt_handshake_msg *msg, int status);

#endif
