/* Stands in for crypto.c, tls.c and seal.c in a build without OpenSSL. Nothing can be sealed. */

#include "notify/tls.h"
#include "plugin/base/error.h"

int nt_crypto_check(void)
{
    return hw_fail(HAUL_ENOPATH,
                   "this build of Haulway has no OpenSSL, and sends nothing unencrypted over TCP: "
                   "install libssl-dev and build it again");
}

int nt_derive(const void *secret, size_t secret_length, const void *data, size_t length, void *out,
              size_t out_length)
{
    return nt_crypto_check();
}

int nt_key_from_passphrase(const char *text, uint8_t key[NT_KEY_SIZE])
{
    return nt_crypto_check();
}

int nt_tls_start(bool is_listener, const void *identity, size_t identity_length, const void *secret,
                 size_t secret_length, struct nt_tls **out)
{
    *out = NULL;
    return nt_crypto_check();
}

int nt_tls_step(struct nt_tls *tls, const void *in, size_t length, struct hw_writer *out,
                struct nt_seals *seals)
{
    return nt_crypto_check();
}

void nt_tls_free(struct nt_tls **tls)
{
}

int nt_seal_start(struct nt_seal *seal, const uint8_t secret[NT_KEY_SIZE], bool sends)
{
    return nt_crypto_check();
}

void nt_seal_end(struct nt_seal *seal)
{
}

int nt_seal_put_as(struct nt_seal *seal, const struct iovec *pieces, size_t length,
                   enum nt_contents contents, uint8_t *record)
{
    return nt_crypto_check();
}

int nt_seal_get(struct nt_seal *seal, const uint8_t *record, size_t length, uint8_t *out)
{
    return nt_crypto_check();
}
