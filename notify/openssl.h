/* What crypto.c, tls.c and seal.c share: Haulway's own instance of OpenSSL. */
#ifndef NT_OPENSSL_H
#define NT_OPENSSL_H

#include <openssl/evp.h>

/* A library context apart from the program's, so that neither changes the other's settings. */
struct nt_openssl {
    OSSL_LIB_CTX *library;
    EVP_CIPHER *cipher; /* AES-128-GCM */
    EVP_MAC_CTX *hmac;  /* with SHA-256; only ever copied */
};

/*
 * Initialises OpenSSL on first use, and holds off its clean-up at the process's exit until
 * nt_openssl_leave(). Any thread may call it. Returns NULL, with the error set, if OpenSSL cannot
 * be used.
 */
const struct nt_openssl *nt_openssl_enter(void);
/*
 * Ends an nt_openssl_enter() that succeeded, and removes our errors from the thread's error queue.
 */
void nt_openssl_leave(void);
/*
 * Sets the error to `what` and OpenSSL's reason, and returns `status`. Call it before
 * nt_openssl_leave(), which discards that reason.
 */
int nt_openssl_fail(int status, const char *what);

#endif
