/* Starts OpenSSL, and derives keys. */
#include "notify/crypto.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/kdf.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#include "haulway.h"
#include "notify/openssl.h"
#include "plugin/base/error.h"
#include "plugin/base/util.h"

#define STRETCH_ROUNDS 20000

static struct nt_openssl instance;
static bool started;
static atomic_bool exiting;
static atomic_uint users;

/*
 * OpenSSL frees its globals at exit, while the thread of an agent that was never destroyed may
 * still be accepting connections. This handler runs just before, and waits for such threads to
 * leave OpenSSL. The wait is bounded, since a forked child does not have those threads.
 */
static void stop_using(void)
{
    int64_t end = hw_now() + 100 * HW_MS;

    exiting = true;
    while (users && hw_now() < end)
        sched_yield();
}

static void start(void)
{
    OSSL_PARAM sha256[] = {OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_DIGEST, (char[]){"SHA256"}, 6),
                           OSSL_PARAM_END};

    if (!OPENSSL_init_ssl(0, NULL) || atexit(stop_using) ||
        !(instance.library = OSSL_LIB_CTX_new()))
        return;

    EVP_MAC *hmac = EVP_MAC_fetch(instance.library, "HMAC", NULL);

    instance.hmac = hmac ? EVP_MAC_CTX_new(hmac) : NULL;
    EVP_MAC_free(hmac);
    instance.cipher = EVP_CIPHER_fetch(instance.library, "AES-128-GCM", NULL);
    started = instance.cipher && instance.hmac && EVP_MAC_CTX_set_params(instance.hmac, sha256);
}

const struct nt_openssl *nt_openssl_enter(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, start);
    users++;
    if (started && !exiting) {
        ERR_clear_error();
        return &instance;
    }
    users--;
    hw_set_error(started ? "the process is exiting" : "OpenSSL did not start");
    return NULL;
}

void nt_openssl_leave(void)
{
    ERR_clear_error();
    users--;
}

int nt_openssl_fail(int status, const char *what)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());

    return hw_fail(status, "%s: %s", what, reason ? reason : "OpenSSL gives no reason");
}

int nt_crypto_check(void)
{
    return HAUL_OK;
}

int nt_derive(const void *secret, size_t secret_length, const void *data, size_t length, void *out,
              size_t out_length)
{
    const struct nt_openssl *openssl = nt_openssl_enter();
    uint8_t whole[NT_KEY_SIZE];
    int status = HAUL_OK;

    if (!openssl)
        return HAUL_ERESOURCE;

    EVP_MAC_CTX *hmac = EVP_MAC_CTX_dup(openssl->hmac);

    if (hmac && EVP_MAC_init(hmac, secret, secret_length, NULL) &&
        EVP_MAC_update(hmac, data, length) &&
        EVP_MAC_final(hmac, whole, &(size_t){0}, sizeof(whole)))
        memcpy(out, whole, hw_min(out_length, sizeof(whole)));
    else
        status = nt_openssl_fail(HAUL_ERESOURCE, "cannot derive a key");
    EVP_MAC_CTX_free(hmac);
    nt_openssl_leave();
    return status;
}

int nt_key_from_passphrase(const char *text, uint8_t key[NT_KEY_SIZE])
{
    const struct nt_openssl *openssl = nt_openssl_enter();
    char salt[] = "haulway 2 rendezvous";
    unsigned rounds = STRETCH_ROUNDS;
    OSSL_PARAM params[] = {
        OSSL_PARAM_utf8_string(OSSL_KDF_PARAM_DIGEST, (char[]){"SHA256"}, 6),
        OSSL_PARAM_octet_string(OSSL_KDF_PARAM_PASSWORD, (char *)text, strlen(text)),
        OSSL_PARAM_octet_string(OSSL_KDF_PARAM_SALT, salt, sizeof(salt) - 1),
        OSSL_PARAM_uint(OSSL_KDF_PARAM_ITER, &rounds), OSSL_PARAM_END};
    int status = HAUL_OK;

    if (!openssl)
        return HAUL_ERESOURCE;

    EVP_KDF *kdf = EVP_KDF_fetch(openssl->library, "PBKDF2", NULL);
    EVP_KDF_CTX *context = kdf ? EVP_KDF_CTX_new(kdf) : NULL;

    if (!context || EVP_KDF_derive(context, key, NT_KEY_SIZE, params) <= 0)
        status = nt_openssl_fail(HAUL_ERESOURCE, "cannot derive a key");
    EVP_KDF_CTX_free(context);
    EVP_KDF_free(kdf);
    nt_openssl_leave();
    return status;
}
