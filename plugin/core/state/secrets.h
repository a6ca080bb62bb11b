/*
 * The secrets behind an agent's blobs. A whole blob holds the token. A selecting blob holds a token
 * of its own, which only connects, and a proof for each region that it lists. Both are derived from
 * a key that is in no blob, so the agent keeps nothing for each blob. Any thread may use the
 * secrets.
 */
#ifndef HW_STATE_SECRETS_H
#define HW_STATE_SECRETS_H

#include <pthread.h>

#include "notify/crypto.h"
#include "plugin/core/wire/blob.h"

/* One generation of secrets. blobs_revoke() begins the next. */
struct hw_secret {
    uint32_t generation;
    uint8_t token[NT_TOKEN_SIZE];
    uint8_t key[NT_KEY_SIZE];
};

struct hw_secrets {
    pthread_mutex_t lock;
    struct hw_secret current;
    _Atomic uint32_t generation; /* that of `current`, for readers without the lock */
};

/* Makes the first generation. Fails only if the system gives no random bytes. */
int hw_secrets_init(struct hw_secrets *secrets);

/*
 * Makes the next generation, after which no earlier token or proof is accepted. Takes the secrets'
 * lock. Returns HAUL_OK or an error.
 */
int hw_secrets_replace(struct hw_secrets *secrets);

/*
 * Fills in the identity and the token of `blob`, whose `scope` and `region_count` are set. With
 * `proofs` it stores one there for each of `refs`. A brief selecting blob gets no token. Takes the
 * secrets' lock. Returns HAUL_OK or an error.
 */
int hw_secrets_issue(struct hw_secrets *secrets, struct hw_blob *blob, bool brief,
                     struct hw_region_ref *const *refs, uint8_t *proofs);

/*
 * Stores the token that goes with a connecting peer's identity. Takes the secrets' lock. Returns
 * HAUL_EDENIED if that blob is revoked.
 */
int hw_secrets_find_token(struct hw_secrets *secrets, const struct nt_identity *identity,
                          uint8_t token[NT_TOKEN_SIZE]);

/*
 * Returns HAUL_OK, or HAUL_EDENIED if the blobs of that generation are revoked. It needs no lock.
 */
int hw_secrets_check(const struct hw_secrets *secrets, uint32_t generation);

/* Returns whether this is the present generation's proof for that key. Takes the secrets' lock. */
bool hw_secrets_verify(struct hw_secrets *secrets, struct hw_proof_key key,
                       const uint8_t proof[HW_PROOF_SIZE]);

#endif
