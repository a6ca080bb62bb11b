/*
 * Proves the option `key` on the control connection, both ways and without giving it away. Each end
 * sends a challenge, and answers with an HMAC of its role and both challenges. The caller goes
 * first.
 */
#include <ctype.h>
#include <dlfcn.h>
#include <endian.h>
#include <errno.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>

#include "bench/tool/control.h"
#include "tools/common/tool.h"

#define PROOF_SIZE 32
#define PATIENCE_SECONDS 3

struct challenge {
    uint64_t greeting;
    uint8_t random[16];
};

struct claim {
    uint8_t by_listener;
    uint8_t random[2][16]; /* the caller's, then the listener's */
};

static void sign(const char *key, const struct claim *claim, uint8_t proof[PROOF_SIZE])
{
    static void *crypto;
    size_t length = strlen(key);

    if (!crypto && !(crypto = dlopen("libcrypto.so.3", RTLD_NOW)))
        crypto = dlopen("libcrypto.so.1.1", RTLD_NOW);

    const void *(*sha256)(void) = crypto ? dlsym(crypto, "EVP_sha256") : NULL;
    void *(*hmac)(const void *, const void *, int, const void *, size_t, uint8_t *, unsigned *) =
        crypto ? dlsym(crypto, "HMAC") : NULL;

    /* As the library does, it drops spaces around the key. */
    for (; isspace((unsigned char)*key); length--)
        key++;
    while (length && isspace((unsigned char)key[length - 1]))
        length--;
    if (!sha256 || !hmac || !hmac(sha256(), key, (int)length, claim, sizeof(*claim), proof, NULL))
        die("the option key needs OpenSSL's libcrypto");
}

static bool put(int control, const void *bytes, size_t length)
{
    return send(control, bytes, length, MSG_NOSIGNAL) == (ssize_t)length;
}

static bool get(int control, void *bytes, size_t length)
{
    return recv(control, bytes, length, MSG_WAITALL) == (ssize_t)length;
}

static bool prove(int control, const char *key, struct claim *claim, bool by_listener, bool ours)
{
    uint8_t right[PROOF_SIZE], given[PROOF_SIZE];
    volatile uint8_t difference = 0;

    claim->by_listener = by_listener;
    sign(key, claim, right);
    if (ours)
        return put(control, right, sizeof(right));
    if (!get(control, given, sizeof(given)))
        return false;
    for (size_t i = 0; i < sizeof(right); i++)
        difference |= right[i] ^ given[i];
    return !difference;
}

static void limit_reads(int control, time_t seconds)
{
    if (setsockopt(control, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){seconds},
                   sizeof(struct timeval)))
        die("cannot set a socket option: %s", strerror(errno));
}

const char *control_prove(int control, const char *key, bool listening)
{
    struct challenge ours = {htole64(CONTROL_KEY_GREETING)}, theirs;
    struct claim claim;

    if (getrandom(ours.random, sizeof(ours.random), 0) != sizeof(ours.random))
        die("cannot get random bytes: %s", strerror(errno));
    limit_reads(control, listening ? PATIENCE_SECONDS : 0);
    if (!put(control, &ours, sizeof(ours)) ||
        !get(control, &theirs.greeting, sizeof(theirs.greeting)) ||
        theirs.greeting != ours.greeting || !get(control, theirs.random, sizeof(theirs.random)))
        return "the other end has no option key, or is not haulway-bench";
    memcpy(claim.random[listening], ours.random, sizeof(ours.random));
    memcpy(claim.random[!listening], theirs.random, sizeof(theirs.random));
    if (!prove(control, key, &claim, false, !listening) ||
        !prove(control, key, &claim, true, listening))
        return "the two ends differ in the option key";
    limit_reads(control, 0);
    return NULL;
}
