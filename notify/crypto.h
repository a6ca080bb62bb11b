/*
 * Key derivation. Haulway uses OpenSSL only through this header, tls.h and seal.h. In a build
 * without OpenSSL, whatever needs it fails with HAUL_ENOPATH. Any thread may call these functions.
 */
#ifndef NT_CRYPTO_H
#define NT_CRYPTO_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NT_KEY_SIZE 32

/* Returns HAUL_OK if this build can encrypt, else HAUL_ENOPATH. It does not initialise OpenSSL. */
int nt_crypto_check(void);
/*
 * Stores the first `out_length` bytes, at most NT_KEY_SIZE, of the HMAC-SHA-256 of `data` under
 * `secret`. Returns HAUL_OK, or a failure with OpenSSL's reason.
 */
int nt_derive(const void *secret, size_t secret_length, const void *data, size_t length, void *out,
              size_t out_length);
/*
 * Derives a key from a passphrase with PBKDF2, which takes milliseconds so that guessing is slow.
 * Returns HAUL_OK, or a failure with OpenSSL's reason.
 */
int nt_key_from_passphrase(const char *text, uint8_t key[NT_KEY_SIZE]);

/* Returns true if the two are equal. It takes constant time, so its timing reveals no byte. */
static inline bool nt_secret_equal(const uint8_t *a, const uint8_t *b, size_t length)
{
    volatile uint8_t difference = 0;

    for (size_t i = 0; i < length; i++)
        difference |= a[i] ^ b[i];
    return !difference;
}

#endif
