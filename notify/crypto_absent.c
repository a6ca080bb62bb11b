/* Stands in for crypto.c, tls.c and seal.c in a build without OpenSSL. Nothing can be sealed. */
#include "haulway.h"
#include "notify/crypto.h"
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

int nt_stretch(const char *text, uint8_t key[NT_KEY_SIZE])
{
    return nt_crypto_check();
}
