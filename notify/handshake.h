/*
 * The four messages that open a connection: the client's opening, the server's greeting, the
 * client's hello and the server's welcome. The first three carry the TLS handshake, and the last
 * two are sealed, that is, encrypted and authenticated. A client skips TLS only on a Unix socket
 * that its own user listens on. docs/formats.md has the layouts.
 *
 * The functions here only encode and decode, and need no lock.
 */
#ifndef NT_HANDSHAKE_H
#define NT_HANDSHAKE_H

#include "notify/address.h"
#include "notify/handshake_msg.h"
#include "notify/identity.h"
#include "notify/tls.h"

/* What a client asks for, which decides the secret that it must prove it holds. */
enum nt_purpose {
    NT_PROBE,      /* only the greeting, which shows that the agent lives; no secret */
    NT_OPEN,       /* a new link; a blob's token */
    NT_RESUME,     /* a new connection for a broken TCP link; a ticket */
    NT_RENDEZVOUS, /* the agent's blob; the option `key`, or else being the same user */
    NT_DATA,       /* a data connection beside a link; a ticket */
};

struct nt_opening {
    uint8_t purpose;
    bool sealed;
    uint64_t agent_id; /* of the listener; 0 for NT_RENDEZVOUS */
    struct nt_identity identity;
};

struct nt_hello {
    uint8_t purpose; /* from the opening */
    uint64_t agent_id;
    uint64_t link_id;  /* random and secret; names the link in later connections */
    uint64_t received; /* bytes of the link's stream that the client has */
    uint64_t notify_window;
    uint16_t port;            /* on which the client's agent listens */
    struct nt_address source; /* the client's own end of this connection; zeros on a Unix socket */
    uint8_t engine;           /* for NT_DATA: the wire id of the engine that takes the connection */
    uint64_t tag;             /* for NT_DATA: a value that only that engine interprets */
    char name[HAUL_MAX_NAME + 1];
};

struct nt_welcome {
    int32_t status;
    uint64_t received;
    uint64_t notify_window;
    bool relayed; /* the source address was changed on the way, so a proxy may be in between */
    struct nt_ticket ticket; /* for a TCP link: with which to resume it */
    const void *body;        /* the reason for a refusal; for NT_RENDEZVOUS, a blob */
    size_t body_length;
};

/* Appends an opening's fields. The caller appends the proof: a ClientHello, a token, or nothing. */
void nt_opening_put(struct hw_writer *out, const struct nt_opening *opening);
/* Reads an opening's fields, and leaves `in` at the proof. Returns false if they are malformed. */
bool nt_opening_get(struct hw_reader *in, struct nt_opening *opening);
/*
 * Starts one end of TLS, under a key that depends on `secret` and on every field of the opening.
 * Returns as nt_tls_start() does.
 */
int nt_opening_start_tls(const struct nt_opening *opening, bool is_listener, const void *secret,
                         size_t secret_length, struct nt_tls **tls);

/* Appends a hello, as a record if `seal` is in use. Returns HAUL_OK unless encryption fails. */
int nt_hello_put(struct hw_writer *out, struct nt_seal *seal, const struct nt_hello *hello);
/*
 * Reads the hello at the end of a message, and decrypts it in place if `seal` is in use. Returns
 * HAUL_OK, or HAUL_EIO if it does not verify or is malformed.
 */
int nt_hello_get(struct hw_reader *in, struct nt_seal *seal, struct nt_hello *hello);
/*
 * Appends a welcome, as a record if `seal` is in use. Returns HAUL_OK, HAUL_ELIMIT if its body is
 * too long, or a failure of the encryption.
 */
int nt_welcome_put(struct hw_writer *out, struct nt_seal *seal, const struct nt_welcome *welcome);
/*
 * Reads a welcome, and decrypts it in place if `seal` is in use. Its body then points into the
 * message. Returns HAUL_OK, or HAUL_EIO if it does not verify or is malformed.
 */
int nt_welcome_get(struct hw_reader *in, struct nt_seal *seal, struct nt_welcome *welcome);

#endif
