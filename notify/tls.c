/* Runs OpenSSL's handshake over memory, and exports the secrets of the records from it. */
#include "notify/tls.h"

#include <openssl/ssl.h>
#include <pthread.h>

#include "notify/openssl.h"
#include "plugin/base/error.h"

#define SUITE "TLS_AES_128_GCM_SHA256"
#define SUITE_CODE "\x13\x01"
#define EXPORTER "EXPORTER-haulway-records"

struct nt_tls {
    SSL *ssl;
    uint8_t key[NT_KEY_SIZE];
    uint8_t identity[NT_TLS_IDENTITY_SIZE];
    size_t identity_length;
};

/* OpenSSL takes a pre-shared key in the form of a session to resume. */
static SSL_SESSION *session_of(SSL *ssl)
{
    const struct nt_tls *tls = SSL_get_app_data(ssl);
    SSL_SESSION *session = SSL_SESSION_new();

    if (session && SSL_SESSION_set1_master_key(session, tls->key, sizeof(tls->key)) &&
        SSL_SESSION_set_cipher(session, SSL_CIPHER_find(ssl, (const uint8_t *)SUITE_CODE)) &&
        SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))
        return session;
    SSL_SESSION_free(session);
    return NULL;
}

static int offer_key(SSL *ssl, const EVP_MD *digest, const uint8_t **identity, size_t *length,
                     SSL_SESSION **session)
{
    const struct nt_tls *tls = SSL_get_app_data(ssl);

    *identity = tls->identity;
    *length = tls->identity_length;
    return (*session = session_of(ssl)) != NULL;
}

static int find_key(SSL *ssl, const uint8_t *identity, size_t length, SSL_SESSION **session)
{
    const struct nt_tls *tls = SSL_get_app_data(ssl);
    bool expected = length == tls->identity_length && !memcmp(identity, tls->identity, length);

    return (*session = expected ? session_of(ssl) : NULL) != NULL;
}

static SSL_CTX *context;

static void make_context(void)
{
    const struct nt_openssl *openssl = nt_openssl_enter();

    if (!openssl)
        return;

    SSL_CTX *made = SSL_CTX_new_ex(openssl->library, NULL, TLS_method());

    if (made && SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION) &&
        SSL_CTX_set_max_proto_version(made, TLS1_3_VERSION) &&
        SSL_CTX_set_ciphersuites(made, SUITE) && SSL_CTX_set1_groups_list(made, "X25519") &&
        SSL_CTX_set1_sigalgs_list(made, "ed25519") && SSL_CTX_set_num_tickets(made, 0)) {
        SSL_CTX_clear_options(made, SSL_OP_ENABLE_MIDDLEBOX_COMPAT | SSL_OP_ALLOW_NO_DHE_KEX);
        SSL_CTX_set_options(made, SSL_OP_NO_TICKET);
        SSL_CTX_set_session_cache_mode(made, SSL_SESS_CACHE_OFF);
        /* Hundreds of handshakes may wait at once, and the heap keeps the size of their peak. */
        SSL_CTX_set_mode(made, SSL_MODE_RELEASE_BUFFERS);
        SSL_CTX_set_psk_use_session_callback(made, offer_key);
        SSL_CTX_set_psk_find_session_callback(made, find_key);
        context = made;
    } else {
        SSL_CTX_free(made);
    }
    nt_openssl_leave();
}

static bool make_ssl(struct nt_tls *tls, bool is_listener)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, make_context);
    if (!context || !(tls->ssl = SSL_new(context)))
        return false;
    SSL_set_bio(tls->ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    /* No certificate is trusted, so a listener that offers one in place of the key is refused. */
    SSL_set_verify(tls->ssl, is_listener ? SSL_VERIFY_NONE : SSL_VERIFY_PEER, NULL);
    (is_listener ? SSL_set_accept_state : SSL_set_connect_state)(tls->ssl);
    return SSL_get_rbio(tls->ssl) && SSL_get_wbio(tls->ssl) && SSL_set_app_data(tls->ssl, tls);
}

int nt_tls_start(bool is_listener, const void *identity, size_t identity_length, const void *secret,
                 size_t secret_length, struct nt_tls **out)
{
    struct nt_tls *tls = *out = calloc(1, sizeof(*tls));

    if (!tls)
        return hw_no_memory("a handshake");
    tls->identity_length = hw_min(identity_length, sizeof(tls->identity));
    memcpy(tls->identity, identity, tls->identity_length);
    if (!nt_openssl_enter())
        return HAUL_ERESOURCE;

    int status = nt_derive(secret, secret_length, identity, identity_length, tls->key, NT_KEY_SIZE);

    if (!status && !make_ssl(tls, is_listener))
        status = nt_openssl_fail(HAUL_ERESOURCE, "cannot start TLS");
    nt_openssl_leave();
    return status;
}

/* The first secret seals what the client sends, and the second what the listener sends. */
static int export_seals(SSL *ssl, struct nt_seals *seals)
{
    uint8_t secrets[2][NT_KEY_SIZE];
    int ours = SSL_is_server(ssl);

    if (!SSL_session_reused(ssl))
        return hw_fail(HAUL_EDENIED, "its TLS handshake did without the key");
    if (SSL_export_keying_material(ssl, secrets[0], sizeof(secrets), EXPORTER, strlen(EXPORTER),
                                   NULL, 0, 0) <= 0)
        return nt_openssl_fail(HAUL_ERESOURCE, "cannot export keys from TLS");

    int status = nt_seal_start(&seals->out, secrets[ours], true);

    if (!status)
        status = nt_seal_start(&seals->in, secrets[!ours], false);
    explicit_bzero(secrets, sizeof(secrets));
    return status;
}

static int step(SSL *ssl, const void *in, size_t length, struct hw_writer *out,
                struct nt_seals *seals)
{
    char *bytes = NULL;

    if (length && BIO_write(SSL_get_rbio(ssl), in, (int)length) <= 0)
        return hw_no_memory("a handshake");

    int result = SSL_do_handshake(ssl);

    if (result <= 0 && SSL_get_error(ssl, result) != SSL_ERROR_WANT_READ)
        return nt_openssl_fail(HAUL_EDENIED, "its TLS handshake failed");

    size_t written = (size_t)BIO_get_mem_data(SSL_get_wbio(ssl), &bytes);

    hw_put(out, bytes, written);
    (void)BIO_reset(SSL_get_wbio(ssl));
    return result > 0 ? export_seals(ssl, seals) : HAUL_PENDING;
}

int nt_tls_step(struct nt_tls *tls, const void *in, size_t length, struct hw_writer *out,
                struct nt_seals *seals)
{
    if (!nt_openssl_enter())
        return HAUL_ERESOURCE;

    int status = step(tls->ssl, in, length, out, seals);

    nt_openssl_leave();
    return status;
}

void nt_tls_free(struct nt_tls **tls)
{
    if (!*tls)
        return;
    if (nt_openssl_enter()) {
        SSL_free((*tls)->ssl);
        nt_openssl_leave();
    }
    explicit_bzero(*tls, sizeof(**tls));
    free(*tls);
    *tls = NULL;
}
