/*
 * The envelope of a handshake's messages. Its checksums guard nothing: they tell damage, after
 * which a caller tries again, from a refusal, after which it does not. docs/formats.md has the
 * layout.
 */
#ifndef NT_LETTER_H
#define NT_LETTER_H

#include "plugin/base/wire.h"

#define NT_VERSION 2
#define NT_LETTER_HEAD 16
#define NT_LETTER_SIZE 2048

/* One message as it travels, or as much of it as has come. */
struct nt_letter {
    uint8_t bytes[NT_LETTER_SIZE];
    size_t length;
};

/* Returns a writer for the letter's body. */
struct hw_writer nt_letter_begin(struct nt_letter *letter);
/* Puts the head in front of what `body` has written. */
void nt_letter_end(struct nt_letter *letter, const struct hw_writer *body);
/* Returns a reader for the body of a whole letter. */
struct hw_reader nt_letter_body(const struct nt_letter *letter);

/* Sends a letter, with the descriptor `passed_fd` unless that is -1. HAUL_EIO if it cannot. */
int nt_letter_send(int fd, const struct nt_letter *letter, int passed_fd);
/*
 * Reads more of one letter, and never past its end. Returns HAUL_PENDING until it is whole,
 * HAUL_EIO if it is damaged or the connection ended, HAUL_EBLOB if it is not Haulway's, and
 * HAUL_EVERSION if it is of another protocol. `passed_fd` may be NULL.
 */
int nt_letter_receive(int fd, struct nt_letter *letter, int *passed_fd);
/*
 * If a listener's incoming letter is, or has begun as, one of another protocol: names ours in a
 * form that its sender understands, and returns HAUL_EVERSION. Else returns `status`, which is what
 * nt_letter_receive() gave.
 */
int nt_letter_refuse_version(int fd, const struct nt_letter *letter, int status);

#endif
