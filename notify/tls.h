/*
 * One end of a TLS 1.3 handshake under a pre-shared key, with X25519 and no certificate. It touches
 * no socket: its bytes travel in the messages of handshake.h. Its result is a pair of seals, one
 * for each direction. One thread at a time may use a handshake.
 */
#ifndef NT_TLS_H
#define NT_TLS_H

#include "notify/seal.h"

#define NT_TLS_IDENTITY_SIZE 80

struct nt_tls;

/*
 * Starts a handshake, and stores it in `*out`. The pre-shared key is derived from `secret` and
 * `identity`, which must be equal at both ends. Returns HAUL_OK or a failure of OpenSSL; call
 * nt_tls_free() after either.
 */
int nt_tls_start(bool is_listener, const void *identity, size_t identity_length, const void *secret,
                 size_t secret_length, struct nt_tls **out);
/*
 * Takes the other end's bytes, and appends ours to `out`. Returns HAUL_PENDING while it needs more,
 * HAUL_OK once it has started `seals`, and HAUL_EDENIED if the other end has not proved the key.
 */
int nt_tls_step(struct nt_tls *tls, const void *in, size_t length, struct hw_writer *out,
                struct nt_seals *seals);
/* Frees `*tls` unless it is NULL, and stores NULL. */
void nt_tls_free(struct nt_tls **tls);

#endif
