/*
 * The blob: an agent's contact and the records of its regions, as the program passes them to a
 * peer. docs/formats.md has the layout.
 *
 * A selecting blob has a proof for each region that it lists: a secret that the peer shows to get
 * access to that region. Nothing here takes a lock.
 */
#ifndef HW_WIRE_BLOB_H
#define HW_WIRE_BLOB_H

#include "notify/identity.h"
#include "plugin/base/wire.h"
#include "plugin/core/wire/region_ref.h"

#define HW_BLOB_VERSION 2
#define HW_PROOF_SIZE NT_TOKEN_SIZE

/* What a blob, or one of its proofs, reaches. */
enum hw_blob_scope {
    HW_SCOPE_ALL,     /* every region; the proof is the blob's token */
    HW_SCOPE_REGIONS, /* the regions that it lists, by their ids */
    HW_SCOPE_RANGES,  /* any with the address and length of one that it lists */
};

/* A blob that was checked from end to end. */
struct hw_blob {
    struct nt_contact contact;
    enum hw_blob_scope scope;
    const uint8_t *proofs; /* one for each region, unless it reaches all */
    uint32_t region_count;
    struct hw_reader regions; /* stands at the first record, for hw_blob_get_region() */
};

/*
 * Checks a blob from end to end, and fills in `blob`, which then points into `data`. Returns
 * HAUL_OK, HAUL_EBLOB, HAUL_EVERSION or HAUL_ELIMIT.
 */
int hw_blob_parse(const void *data, size_t length, struct hw_blob *blob);

/*
 * Writes `blob`, with `refs` in place of its `regions`. `buffer` and `length` are as in
 * blob_export(), and without a buffer it needs no proofs. A brief blob has no name and no address.
 * Returns HAUL_OK or an error.
 */
int hw_blob_write(const struct hw_blob *blob, struct hw_region_ref *const *refs, bool brief,
                  void *buffer, size_t *length);

/* The numbers under which an index keeps a proof. No region has the id 0, or the length 0. */
struct hw_proof_key {
    uint64_t major;
    uint64_t minor;
};

/* Returns the key of the proof that gives access to `region` in that scope. */
static inline struct hw_proof_key hw_proof_key(enum hw_blob_scope scope,
                                               const struct hw_extent *region)
{
    if (scope == HW_SCOPE_RANGES)
        return (struct hw_proof_key){region->address, region->length};
    return (struct hw_proof_key){scope == HW_SCOPE_ALL ? 0 : region->id, 0};
}

/* An identity starts with how often its agent had revoked its blobs. A whole blob's ends there. */
#define HW_WHOLE_IDENTITY sizeof(uint32_t)

/* Returns how often the agent had revoked its blobs when it made this identity. */
static inline uint32_t hw_identity_generation(const struct nt_identity *identity)
{
    uint32_t generation;

    memcpy(&generation, identity->bytes, sizeof(generation));
    return generation;
}

/* Returns whether the identity is of a blob that reaches all regions. */
static inline bool hw_identity_is_whole(const struct nt_identity *identity)
{
    return identity->length <= HW_WHOLE_IDENTITY;
}

/* Writes a region's record, as in a blob or HW_FRAME_PUBLISH. The metadata must follow it. */
void hw_blob_put_region(struct hw_writer *out, const struct hw_region_ref *ref);

/* Reads a region's record and its metadata. Returns false if they are malformed. */
bool hw_blob_get_region(struct hw_reader *in, struct hw_region_record *record);

/*
 * Returns whether this release knows the region's kind of memory. A later one may have more kinds,
 * whose records are well-formed but useless here.
 */
static inline bool hw_memory_is_known(const struct hw_extent *extent)
{
    return extent->memory == HAUL_MEMORY_HOST || extent->memory == HAUL_MEMORY_CUDA;
}

/* Returns the CRC-32 of the bytes, as zlib computes it. */
uint32_t hw_blob_checksum(const void *data, size_t length);

#endif
