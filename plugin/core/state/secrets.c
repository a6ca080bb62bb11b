/* Makes an agent's secrets, and derives tokens and proofs from them. */
#include "plugin/core/state/secrets.h"

#include "plugin/base/error.h"
#include "plugin/base/sys.h"

#define NONCE_SIZE 16
#define SELECTING_IDENTITY (HW_WHOLE_IDENTITY + NONCE_SIZE)

_Static_assert(SELECTING_IDENTITY != sizeof(struct hw_proof_key),
               "no token is derived from the same bytes as a proof");

int hw_secrets_init(struct hw_secrets *secrets)
{
    pthread_mutex_init(&secrets->lock, NULL);

    int status = hw_random(&secrets->current, sizeof(secrets->current));

    secrets->current.generation = 0;
    return status;
}

int hw_secrets_replace(struct hw_secrets *secrets)
{
    struct hw_secret next;
    int status = hw_random(&next, sizeof(next));

    if (status)
        return status;
    pthread_mutex_lock(&secrets->lock);
    next.generation = ++secrets->generation;
    secrets->current = next;
    pthread_mutex_unlock(&secrets->lock);
    return HAUL_OK;
}

static struct hw_secret current(struct hw_secrets *secrets)
{
    pthread_mutex_lock(&secrets->lock);
    struct hw_secret secret = secrets->current;

    pthread_mutex_unlock(&secrets->lock);
    return secret;
}

static int make_token(const struct hw_secret *secret, const struct nt_identity *identity,
                      uint8_t token[NT_TOKEN_SIZE])
{
    if (!hw_identity_is_whole(identity))
        return nt_derive(secret->key, sizeof(secret->key), identity->bytes, identity->length, token,
                         NT_TOKEN_SIZE);
    memcpy(token, secret->token, NT_TOKEN_SIZE);
    return HAUL_OK;
}

static int make_proof(const struct hw_secret *secret, struct hw_proof_key key,
                      uint8_t proof[HW_PROOF_SIZE])
{
    if (key.major || key.minor)
        return nt_derive(secret->key, sizeof(secret->key), &key, sizeof(key), proof, HW_PROOF_SIZE);
    memcpy(proof, secret->token, HW_PROOF_SIZE);
    return HAUL_OK;
}

int hw_secrets_issue(struct hw_secrets *secrets, struct hw_blob *blob, bool brief,
                     struct hw_region_ref *const *refs, uint8_t *proofs)
{
    const struct hw_secret secret = current(secrets);
    const bool whole = blob->scope == HW_SCOPE_ALL;
    struct nt_identity *identity = &blob->contact.identity;
    int status = HAUL_OK;

    *identity = (struct nt_identity){whole || brief ? HW_WHOLE_IDENTITY : SELECTING_IDENTITY};
    memcpy(identity->bytes, &secret.generation, sizeof(secret.generation));
    memset(blob->contact.token, 0, NT_TOKEN_SIZE);
    if (!whole && !brief)
        status = hw_random(identity->bytes + HW_WHOLE_IDENTITY, NONCE_SIZE);
    if (!status && (whole || !brief))
        status = make_token(&secret, identity, blob->contact.token);
    for (size_t i = 0; proofs && !status && i < blob->region_count; i++)
        status = make_proof(&secret, hw_proof_key(blob->scope, &refs[i]->extent),
                            proofs + i * HW_PROOF_SIZE);
    blob->proofs = proofs;
    return status;
}

int hw_secrets_check(const struct hw_secrets *secrets, uint32_t generation)
{
    if (generation == secrets->generation)
        return HAUL_OK;
    return hw_fail(HAUL_EDENIED, "it has revoked this blob: load a new one");
}

int hw_secrets_find_token(struct hw_secrets *secrets, const struct nt_identity *identity,
                          uint8_t token[NT_TOKEN_SIZE])
{
    const struct hw_secret secret = current(secrets);

    if (identity->length != HW_WHOLE_IDENTITY && identity->length != SELECTING_IDENTITY)
        return hw_fail(HAUL_EDENIED, "it has made no such blob");

    int status = hw_secrets_check(secrets, hw_identity_generation(identity));

    return status ? status : make_token(&secret, identity, token);
}

bool hw_secrets_verify(struct hw_secrets *secrets, struct hw_proof_key key,
                       const uint8_t proof[HW_PROOF_SIZE])
{
    const struct hw_secret secret = current(secrets);
    uint8_t right[HW_PROOF_SIZE];

    return !make_proof(&secret, key, right) && nt_secret_equal(right, proof, HW_PROOF_SIZE);
}
