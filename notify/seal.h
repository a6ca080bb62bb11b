/*
 * A seal encrypts and authenticates one direction of a connection, as a series of records. It uses
 * AES-128-GCM under a secret that the TLS handshake exported. As in TLS, a record's nonce is its
 * number, so a record verifies only in its own place on its own connection. Unlike in TLS, a record
 * may hold 64 KiB and is made straight from scattered memory, and the two directions share no
 * state, so two threads can serve one connection.
 *
 * One thread at a time may use a seal. docs/formats.md has the layout.
 */
#ifndef NT_SEAL_H
#define NT_SEAL_H

#include <sys/uio.h>

#include "haulway.h"
#include "notify/crypto.h"
#include "plugin/base/util.h"
#include "plugin/base/wire.h"

#define NT_RECORD_HEAD 8
#define NT_RECORD_TAG 16
#define NT_RECORD_EXTRA (NT_RECORD_HEAD + NT_RECORD_TAG)
#define NT_RECORD_MAX (64 * HW_KIB)              /* of its contents */
#define NT_RECORD_COMPRESSED (UINT32_C(1) << 31) /* in the length that its head states */
#define NT_NONCE_SIZE 12
/* A key is replaced after this many bytes, a tenth of what RFC 8446 allows one. */
#define NT_KEY_LIFE (32 * HW_GIB)

/* What a record's head says. Both are authenticated with the record. */
struct nt_record_head {
    size_t length;   /* of its contents */
    bool compressed; /* only the TCP engine sets this */
};

/* What a record is made from. */
enum nt_contents {
    NT_CACHED,    /* bytes that the CPU has just written */
    NT_COLD,      /* bytes that must come from memory first */
    NT_COMPRESSED /* a compressed block, which the record's head then says */
};

struct nt_seal {
    struct evp_cipher_ctx_st *cipher; /* NULL unless it is in use */
    bool sends;
    uint8_t next_secret[NT_KEY_SIZE];
    uint8_t nonce[NT_NONCE_SIZE];
    uint64_t records; /* under the present key */
    uint64_t bytes;
};

/* Both directions of a connection. */
struct nt_seals {
    struct nt_seal out;
    struct nt_seal in;
};

/*
 * Starts an unused seal, for sending or for receiving. Returns HAUL_OK or a failure of OpenSSL;
 * call nt_seal_end() after either.
 */
int nt_seal_start(struct nt_seal *seal, const uint8_t secret[NT_KEY_SIZE], bool sends);
/* Wipes the seal's keys, and leaves it unused. It may be unused already. */
void nt_seal_end(struct nt_seal *seal);
/*
 * Encrypts the first `length` bytes of `pieces`, from 1 to NT_RECORD_MAX, as the next record. It
 * writes `length` + NT_RECORD_EXTRA bytes at `record`. A single piece may be encrypted in place, if
 * it lies at `record` + NT_RECORD_HEAD. Returns HAUL_OK; after a failure, close the connection.
 */
int nt_seal_put_as(struct nt_seal *seal, const struct iovec *pieces, size_t length,
                   enum nt_contents contents, uint8_t *record);
/*
 * Decrypts the next record, which has `length` bytes of contents, to `out`. Returns HAUL_OK, or
 * HAUL_EIO if it does not verify: `out` then holds garbage, and the connection must be closed.
 */
int nt_seal_get(struct nt_seal *seal, const uint8_t *record, size_t length, uint8_t *out);

/* Makes the next record, as nt_seal_put_as() does, from bytes that are NT_CACHED. */
static inline int nt_seal_put(struct nt_seal *seal, const struct iovec *pieces, size_t length,
                              uint8_t *record)
{
    return nt_seal_put_as(seal, pieces, length, NT_CACHED, record);
}

/*
 * Writes a record's header. It holds the length twice, since a flipped bit in a single copy could
 * leave the receiver waiting for bytes that never come.
 */
static inline void nt_record_put_head(uint8_t *record, struct nt_record_head head)
{
    struct hw_writer out = hw_writer_on(record, NT_RECORD_HEAD);
    uint64_t stated = head.length | (head.compressed ? NT_RECORD_COMPRESSED : 0);

    hw_put_int(&out, stated, 4);
    hw_put_int(&out, ~stated, 4);
}

/*
 * Reads the head that these bytes begin with. Returns HAUL_PENDING if it is incomplete and HAUL_EIO
 * if it is damaged, and then stores a length of 0.
 */
static inline int nt_record_get_head(const uint8_t *bytes, size_t have, struct nt_record_head *head)
{
    struct hw_reader in = hw_reader_on(bytes, have);
    uint32_t stated = (uint32_t)hw_get_int(&in, 4);
    uint32_t inverse = (uint32_t)hw_get_int(&in, 4);

    *head = (struct nt_record_head){0};
    if (in.bad)
        return HAUL_PENDING;
    if (stated != ~inverse || !(stated & ~NT_RECORD_COMPRESSED))
        return HAUL_EIO;
    *head = (struct nt_record_head){stated & ~NT_RECORD_COMPRESSED, stated & NT_RECORD_COMPRESSED};
    return HAUL_OK;
}

/*
 * Stores the length of the contents of the record that these bytes begin with, or 0 if its head is
 * incomplete. Returns HAUL_OK if it is whole, HAUL_PENDING if not, and HAUL_EIO for a head that is
 * damaged or says that the record is compressed.
 */
static inline int nt_record_find(const uint8_t *bytes, size_t have, size_t *length)
{
    struct nt_record_head head;
    int status = nt_record_get_head(bytes, have, &head);

    *length = 0;
    if (status)
        return status;
    if (head.compressed || head.length > NT_RECORD_MAX)
        return HAUL_EIO;
    *length = head.length;
    return have >= head.length + NT_RECORD_EXTRA ? HAUL_OK : HAUL_PENDING;
}

/* Ends both seals. */
static inline void nt_seals_end(struct nt_seals *seals)
{
    nt_seal_end(&seals->out);
    nt_seal_end(&seals->in);
}

/* Ends the seals in `to`, and moves those of `from` there. `from` is left unused. */
static inline void nt_seals_move(struct nt_seals *to, struct nt_seals *from)
{
    nt_seals_end(to);
    *to = *from;
    explicit_bzero(from, sizeof(*from));
}

#endif
