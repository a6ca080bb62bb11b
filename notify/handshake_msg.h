/*
 * The envelope of a handshake's messages. Its checksums guard nothing: they tell damage, after
 * which a client tries again, from a refusal, after which it does not. docs/formats.md has the
 * layout.
 */
#ifndef NT_HANDSHAKE_MSG_H
#define NT_HANDSHAKE_MSG_H

#include "plugin/base/wire.h"

#define NT_VERSION 2
#define NT_HANDSHAKE_MSG_HEAD 16
#define NT_HANDSHAKE_MSG_SIZE 2048

/* One message as it travels, or as much of it as has come. */
struct nt_handshake_msg {
    uint8_t bytes[NT_HANDSHAKE_MSG_SIZE];
    size_t length;
};

/* Returns a writer for the message's body. */
struct hw_writer nt_handshake_msg_begin(struct nt_handshake_msg *msg);
/* Puts the head in front of what `body` has written. */
void nt_handshake_msg_end(struct nt_handshake_msg *msg, const struct hw_writer *body);
/* Returns a reader for the body of a whole message. */
struct hw_reader nt_handshake_msg_body(const struct nt_handshake_msg *msg);

/* Sends a message, with the descriptor `passed_fd` unless that is -1. HAUL_EIO if it cannot. */
int nt_handshake_msg_send(int fd, const struct nt_handshake_msg *msg, int passed_fd);
/*
 * Reads more of one message, and never past its end. Returns HAUL_PENDING until it is whole,
 * HAUL_EIO if it is damaged or the connection ended, HAUL_EBLOB if it is not Haulway's, and
 * HAUL_EVERSION if it is of another protocol. `passed_fd` may be NULL.
 */
int nt_handshake_msg_receive(int fd, struct nt_handshake_msg *msg, int *passed_fd);
/*
 * If a listener's incoming message is, or has begun as, one of another protocol: names ours in a
 * form that its sender understands, and returns HAUL_EVERSION. Else returns `status`, which is what
 * nt_handshake_msg_receive() gave.
 */
int nt_handshake_msg_refuse_version(int fd, const struct nt_handshake_msg *msg, int status);

#endif
