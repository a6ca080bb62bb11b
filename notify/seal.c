/* Makes and verifies records, and replaces their key as it wears. */
#include "notify/seal.h"

#include <openssl/core_names.h>

#include "notify/openssl.h"
#include "plugin/base/error.h"

#define AES_KEY_SIZE 16
/* Less costs too many calls, and more is too much for a core to prefetch at once. */
#define COLD_PART (4 * HW_KIB)

static int take_secret(struct nt_seal *seal, const uint8_t secret[NT_KEY_SIZE])
{
    const struct nt_openssl *openssl = nt_openssl_enter();
    uint8_t material[AES_KEY_SIZE + NT_NONCE_SIZE];

    if (!openssl)
        return HAUL_ERESOURCE;

    int status = nt_derive(secret, NT_KEY_SIZE, "key", 3, material, sizeof(material));

    if (!status)
        status = nt_derive(secret, NT_KEY_SIZE, "next", 4, seal->next_secret, NT_KEY_SIZE);
    if (!status && !seal->cipher)
        seal->cipher = EVP_CIPHER_CTX_new();
    if (!status && (!seal->cipher || !EVP_CipherInit_ex2(seal->cipher, openssl->cipher, material,
                                                         NULL, seal->sends, NULL)))
        status = nt_openssl_fail(HAUL_ERESOURCE, "cannot start AES-GCM");
    if (!status) {
        memcpy(seal->nonce, material + AES_KEY_SIZE, NT_NONCE_SIZE);
        seal->records = seal->bytes = 0;
    }
    explicit_bzero(material, sizeof(material));
    nt_openssl_leave();
    return status;
}

int nt_seal_start(struct nt_seal *seal, const uint8_t secret[NT_KEY_SIZE], bool sends)
{
    seal->sends = sends;
    return take_secret(seal, secret);
}

void nt_seal_end(struct nt_seal *seal)
{
    EVP_CIPHER_CTX_free(seal->cipher);
    explicit_bzero(seal, sizeof(*seal));
}

/* Both ends count alike, so they change keys at the same record without a message. */
static bool begin_record(struct nt_seal *seal, size_t length, bool compressed)
{
    uint8_t nonce[NT_NONCE_SIZE];

    if (!seal->cipher || (seal->bytes >= NT_KEY_LIFE && take_secret(seal, seal->next_secret)))
        return false;
    memcpy(nonce, seal->nonce, sizeof(nonce));
    for (size_t i = 0; i < sizeof(seal->records); i++)
        nonce[i] ^= (uint8_t)(seal->records >> 8 * i);
    nonce[sizeof(seal->records)] ^= compressed;
    seal->records++;
    seal->bytes += length + NT_RECORD_EXTRA;
    return EVP_CipherInit_ex2(seal->cipher, NULL, NULL, nonce, seal->sends, NULL);
}

/* A position in a list of pieces. */
struct place {
    const struct iovec *piece;
    size_t offset;
};

/* Takes up to `most` bytes of one piece. The list must have more. */
static struct iovec take_part(struct place *at, size_t most)
{
    for (; at->offset == at->piece->iov_len; at->offset = 0)
        at->piece++;

    struct iovec part = {(uint8_t *)at->piece->iov_base + at->offset,
                         hw_min(at->piece->iov_len - at->offset, most)};

    at->offset += part.iov_len;
    return part;
}

static void prefetch(struct iovec part)
{
    for (size_t at = 0; at < part.iov_len; at += HW_CACHE_LINE)
        __builtin_prefetch((uint8_t *)part.iov_base + at, 0, 2);
}

/* For cold bytes, each part is on its way from memory while the one before it is encrypted. */
static bool encrypt_pieces(struct nt_seal *seal, const struct iovec *pieces, size_t length,
                           bool cold, uint8_t *to)
{
    const size_t most = cold ? COLD_PART : length;
    struct place at = {pieces};
    struct iovec next = {0};
    int written;

    while (length) {
        struct iovec part = next;

        length -= part.iov_len;
        /* What is left of the last piece begins the next record. */
        if (length || at.offset < at.piece->iov_len)
            next = take_part(&at, length ? hw_min(length, most) : most);
        if (cold)
            prefetch(next);
        if (part.iov_len &&
            !EVP_EncryptUpdate(seal->cipher, to, &written, part.iov_base, (int)part.iov_len))
            return false;
        to += part.iov_len;
    }
    return true;
}

int nt_seal_put_as(struct nt_seal *seal, const struct iovec *pieces, size_t length,
                   enum nt_contents contents, uint8_t *record)
{
    const bool compressed = contents == NT_COMPRESSED;
    uint8_t *end = record + NT_RECORD_HEAD + length;
    OSSL_PARAM tag[] = {OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, end, NT_RECORD_TAG),
                        OSSL_PARAM_END};
    int written;

    nt_record_put_head(record, (struct nt_record_head){length, compressed});
    if (begin_record(seal, length, compressed) &&
        encrypt_pieces(seal, pieces, length, contents == NT_COLD, record + NT_RECORD_HEAD) &&
        EVP_EncryptFinal_ex(seal->cipher, end, &written) &&
        EVP_CIPHER_CTX_get_params(seal->cipher, tag))
        return HAUL_OK;
    return hw_fail(HAUL_ERESOURCE, "OpenSSL could not encrypt a record");
}

int nt_seal_get(struct nt_seal *seal, const uint8_t *record, size_t length, uint8_t *out)
{
    const uint8_t *contents = record + NT_RECORD_HEAD;
    OSSL_PARAM tag[] = {OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG,
                                                (uint8_t *)contents + length, NT_RECORD_TAG),
                        OSSL_PARAM_END};
    struct nt_record_head head;
    int written;

    if (!nt_record_get_head(record, NT_RECORD_HEAD, &head) &&
        begin_record(seal, length, head.compressed) &&
        EVP_CIPHER_CTX_set_params(seal->cipher, tag) &&
        EVP_DecryptUpdate(seal->cipher, out, &written, contents, (int)length) &&
        EVP_DecryptFinal_ex(seal->cipher, out, &written) > 0)
        return HAUL_OK;
    return hw_fail(HAUL_EIO, "a record did not verify");
}
