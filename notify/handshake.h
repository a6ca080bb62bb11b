/*
 * The three messages that open a connection: the listener's greeting, the caller's hello, and the
 * listener's welcome. The listener speaks first and gives its id, so that a caller never shows its
 * token to a process other than the one it meant. docs/formats.md has the layouts.
 */
#ifndef NT_HANDSHAKE_H
#define NT_HANDSHAKE_H

#include "notify/identity.h"

#define NT_VERSION 1
#define NT_MAGIC "HAUL" /* every message starts with it */
#define NT_CHALLENGE_SIZE 16
#define NT_PROOF_SIZE 32
#define NT_LETTER_SIZE 2048

/*
 * What a caller wants: a new link, to go on with a broken TCP link, a blob (the rendezvous), or a
 * data connection beside a link. For that last one, a hello's `received` names the engine and its
 * `window` is the engine's own.
 */
enum nt_purpose { NT_OPEN = 1, NT_RESUME = 2, NT_MEET = 3, NT_DATA = 4 };

struct nt_greeting {
    uint16_t min_version;
    uint16_t max_version;
    uint64_t agent_id;
    uint8_t challenge[NT_CHALLENGE_SIZE];
};

struct nt_hello {
    uint16_t version;
    uint8_t purpose;
    uint8_t proof[NT_PROOF_SIZE]; /* the token; for NT_MEET, nt_key_proof() */
    uint64_t agent_id;
    uint64_t link_id;  /* random; names the link when it is resumed */
    uint64_t received; /* bytes of the link's stream that the caller has */
    uint64_t window;
    uint16_t port;
    char name[HAUL_MAX_NAME + 1];
    struct nt_identity identity;
};

struct nt_welcome {
    int32_t status;
    uint8_t proof[NT_PROOF_SIZE];
    uint64_t received;
    uint64_t window;
    const void *body; /* the reason for a refusal; for NT_MEET, a blob */
    size_t body_length;
    uint32_t features; /* see nt_self */
};

/* One message as it travels, or as much of it as has come. */
struct nt_letter {
    uint8_t bytes[NT_LETTER_SIZE];
    size_t length;
};

void nt_greeting_encode(const struct nt_greeting *greeting, struct nt_letter *out);
void nt_hello_encode(const struct nt_hello *hello, struct nt_letter *out);
void nt_welcome_encode(const struct nt_welcome *welcome, struct nt_letter *out);
bool nt_greeting_decode(const struct nt_letter *in, struct nt_greeting *greeting);
bool nt_hello_decode(const struct nt_letter *in, struct nt_hello *hello);
bool nt_welcome_decode(const struct nt_letter *in, struct nt_welcome *welcome);

/* Sends one message, with the descriptor `passed_fd` unless that is -1. */
int nt_letter_send(int fd, const struct nt_letter *letter, int passed_fd);
/*
 * Reads more of one message, and never past its end. HAUL_PENDING until it is whole, HAUL_EIO if
 * the connection ended, HAUL_EBLOB if it is not Haulway's. `passed_fd` may be NULL.
 */
int nt_letter_receive(int fd, struct nt_letter *letter, int *passed_fd);

/*
 * An HMAC that proves the option `key` without giving it away; all zeros if that is empty. The
 * challenge is new for each connection and `by_listener` differs between the ends, so a proof can
 * be neither replayed nor sent back.
 */
int nt_key_proof(const char *key, const uint8_t challenge[NT_CHALLENGE_SIZE], uint64_t link_id,
                 bool by_listener, uint8_t proof[NT_PROOF_SIZE]);
/* Compares in constant time, so that the delay does not tell where a guess went wrong. */
bool nt_proof_equal(const uint8_t *a, const uint8_t *b, size_t length);

#endif
