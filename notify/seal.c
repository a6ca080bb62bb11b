/* Makes and verifies records, and replaces their key as it wears. */
#include "notify/seal.h"

#include <openssl/core_names.h>

#include "notify/openssl.h"
#include "plugin/base/error.h"

#define AES_KEY_SIZE 16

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

int nt_seal_put_as(struct nt_seal *seal, const struct iovec *pieces, size_t length, bool compressed,
                   uint8_t *record)
{
    uint8_t *at = record + NT_RECORD_HEAD;
    uint8_t *end = at + length;
    OSSL_PARAM tag[] = {OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, end, NT_RECORD_TAG),
                        OSSL_PARAM_END};
    bool good = begin_record(seal, length, compressed);
    int written;

    nt_record_put_head(record, (struct nt_record_head){length, compressed});
    for (; good && at < end; pieces++) {
        size_t part = hw_min(pieces->iov_len, (size_t)(end - at));

        good = !part || EVP_EncryptUpdate(seal->cipher, at, &written, pieces->iov_base, (int)part);
        at += part;
    }
    if (good && EVP_EncryptFinal_ex(seal->cipher, end, &written) &&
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
