/*
 * Keys. This file, tls.h and seal.h are all that Haulway takes from OpenSSL. In a build without it,
 * whatever needs it fails with HAUL_ENOPATH. Any thread may call these functions.
 */
#ifndef NT_CRYPTO_H
#define NT_CRYPTO_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NT_KEY_SIZE 32

/* Returns HAUL_OK if this build can encrypt, else HAUL_ENOPATH with the reason. Starts nothing. */
int nt_crypto_check(void);
/* Stores the first `out_length` (at most NT_KEY_SIZE) bytes of the HMAC-SHA-256 of `data`. */
int nt_derive(const void *secret, size_t secret_length, const void *data, size_t length, void *out,
              size_t out_length);
/* Makes a key from a text that a person chose, slowly, so that each guess at the text is dear. */
int nt_key_from_passphrase(const char *text, uint8_t key[NT_KEY_SIZE]);

/* Compares in constant time, so that the delay does not tell where a guess went wrong. */
static inline bool nt_secret_equal(const uint8_t *a, const uint8_t *b, size_t length)
{
    volatile uint8_t difference = 0;

    for (size_t i = 0; i < length; i++)
        difference |= a[i] ^ b[i];
    return !difference;
}

#endif
