/* Writes and checks blobs. */
#include "plugin/core/wire/blob.h"

#include "plugin/base/error.h"
#include "plugin/base/text.h"

#define MAGIC "HAULBLOB"
#define MAGIC_SIZE 8
#define HEADER_SIZE 16
#define CHECKSUM_SIZE 4
/* In the flags of a region's record: the name is followed by a length and the metadata. */
#define HAS_METADATA 0x80000000u

static uint32_t crc_table[256];

__attribute__((constructor)) static void fill_crc_table(void)
{
    for (uint32_t i = 0; i < 256; i++) {
        crc_table[i] = i;
        for (int bit = 0; bit < 8; bit++)
            crc_table[i] = crc_table[i] >> 1 ^ (crc_table[i] & 1 ? 0xedb88320u : 0);
    }
}

uint32_t hw_blob_checksum(const void *data, size_t length)
{
    const uint8_t *bytes = data;
    uint32_t crc = UINT32_MAX;

    for (size_t i = 0; i < length; i++)
        crc = crc >> 8 ^ crc_table[(crc ^ bytes[i]) & 0xff];
    return ~crc;
}

static void put_region(struct hw_writer *out, const struct hw_region_ref *ref, const char *name)
{
    hw_put_int(out, ref->extent.id, 8);
    hw_put_int(out, ref->extent.address, 8);
    hw_put_int(out, ref->extent.length, 8);
    hw_put_int(out, ref->extent.flags | (ref->metadata_length ? HAS_METADATA : 0), 4);
    hw_put_int(out, (uint32_t)ref->extent.device, 4);
    hw_put_int(out, ref->extent.memory, 1);
    hw_put_text(out, name);
    if (ref->metadata_length)
        hw_put_int(out, ref->metadata_length, 4);
}

void hw_blob_put_region(struct hw_writer *out, const struct hw_region_ref *ref)
{
    put_region(out, ref, ref->name);
}

bool hw_blob_get_region(struct hw_reader *in, struct hw_region_record *record)
{
    struct hw_extent *extent = &record->extent;

    extent->id = hw_get_int(in, 8);
    extent->address = hw_get_int(in, 8);
    extent->length = hw_get_int(in, 8);

    uint32_t flags = (uint32_t)hw_get_int(in, 4);

    extent->flags = flags & (HAUL_REGION_READ_ONLY | HAUL_REGION_PUBLISHED | HAUL_REGION_SHARED |
                             HAUL_REGION_PINNED);
    extent->device = (int32_t)(uint32_t)hw_get_int(in, 4);
    extent->memory = (uint32_t)hw_get_int(in, 1);

    size_t length = hw_get_text(in, record->name);

    record->metadata_length = flags & HAS_METADATA ? (uint32_t)hw_get_int(in, 4) : 0;
    record->metadata = hw_take(in, record->metadata_length);
    return !in->bad && extent->id && extent->id < UINT64_MAX && extent->length &&
           extent->length <= UINT64_MAX - extent->address && extent->memory &&
           record->metadata_length <= HAUL_MAX_METADATA && hw_text_is_plain(record->name, length);
}

static size_t proofs_size(const struct hw_blob *blob)
{
    return blob->scope == HW_SCOPE_ALL ? 0 : (size_t)blob->region_count * HW_PROOF_SIZE;
}

static void put_body(struct hw_writer *out, const struct hw_blob *blob,
                     struct hw_region_ref *const *refs, bool brief)
{
    const struct nt_contact *contact = &blob->contact;
    unsigned addresses = brief ? 0 : contact->addresses.count;

    hw_put_int(out, contact->id, 8);
    hw_put(out, contact->token, NT_TOKEN_SIZE);
    hw_put_text(out, brief ? "" : contact->name);
    hw_put_int(out, addresses, 1);
    for (unsigned i = 0; i < addresses; i++) {
        hw_put(out, &contact->addresses.items[i].ip, sizeof(struct in6_addr));
        hw_put_int(out, contact->addresses.items[i].port, 2);
    }
    hw_put_int(out, contact->netns_id, 8);
    hw_put_int(out, contact->identity.length, 1);
    hw_put(out, contact->identity.bytes, contact->identity.length);
    hw_put_int(out, blob->scope, 1);
    hw_put_int(out, blob->region_count, 4);
    if (proofs_size(blob))
        hw_put(out, blob->proofs, proofs_size(blob));
    for (size_t i = 0; i < blob->region_count; i++) {
        put_region(out, refs[i], brief ? "" : refs[i]->name);
        if (refs[i]->metadata_length)
            hw_put(out, refs[i]->metadata, refs[i]->metadata_length);
    }
}

int hw_blob_write(const struct hw_blob *blob, struct hw_region_ref *const *refs, bool brief,
                  void *buffer, size_t *length)
{
    struct hw_writer out = hw_writer_on(NULL, SIZE_MAX);
    size_t room = *length;

    put_body(&out, blob, refs, brief);
    *length = HEADER_SIZE + out.used + CHECKSUM_SIZE;
    if (*length > HAUL_MAX_BLOB)
        return hw_fail(HAUL_ELIMIT, "a blob of %zu bytes is past the limit of %u", *length,
                       HAUL_MAX_BLOB);
    if (!buffer)
        return HAUL_OK;
    if (room < *length)
        return hw_fail(HAUL_ESPACE, "the blob needs %zu bytes, and the buffer has %zu", *length,
                       room);
    out = hw_writer_on(buffer, *length);
    hw_put(&out, MAGIC, MAGIC_SIZE);
    hw_put_int(&out, HW_BLOB_VERSION, 4);
    hw_put_int(&out, *length, 4);
    put_body(&out, blob, refs, brief);
    hw_put_int(&out, hw_blob_checksum(buffer, out.used), CHECKSUM_SIZE);
    return HAUL_OK;
}

static bool get_contact(struct hw_reader *in, struct nt_contact *contact)
{
    contact->id = hw_get_int(in, 8);
    hw_get(in, contact->token, NT_TOKEN_SIZE);

    size_t length = hw_get_text(in, contact->name);
    size_t count = hw_get_int(in, 1);

    for (size_t i = 0; i < count; i++) {
        struct nt_address address;

        hw_get(in, &address.ip, sizeof(address.ip));
        address.port = (uint16_t)hw_get_int(in, 2);
        if (i < NT_MAX_ADDRESSES)
            contact->addresses.items[contact->addresses.count++] = address;
    }
    contact->netns_id = hw_get_int(in, 8);
    contact->identity.length = (uint8_t)hw_get_int(in, 1);
    if (contact->identity.length < HW_WHOLE_IDENTITY || contact->identity.length > NT_IDENTITY_SIZE)
        return false;
    hw_get(in, contact->identity.bytes, contact->identity.length);
    return !in->bad && hw_text_is_plain(contact->name, length);
}

/*
 * Checks the magic, the length, the checksum and the version, which every format has in one place.
 */
static int check_frame(const uint8_t *data, size_t length)
{
    struct hw_reader in = hw_reader_on(data, length);

    if (length > HAUL_MAX_BLOB)
        return hw_fail(HAUL_ELIMIT, "a blob of %zu bytes is past the limit of %u", length,
                       HAUL_MAX_BLOB);
    if (!length)
        return hw_fail(HAUL_EBLOB, "the blob is empty");
    if (memcmp(data, MAGIC, hw_min(length, MAGIC_SIZE)) != 0)
        return hw_fail(HAUL_EBLOB, "this is not a Haulway blob: it does not start with " MAGIC);
    if (length < HEADER_SIZE + CHECKSUM_SIZE)
        return hw_fail(HAUL_EBLOB, "the blob is truncated: it has only %zu bytes", length);
    hw_take(&in, MAGIC_SIZE);

    uint32_t version = (uint32_t)hw_get_int(&in, 4);
    size_t stated = hw_get_int(&in, 4);

    if (stated != length)
        return hw_fail(HAUL_EBLOB, "the blob is %s or damaged: its length is %zu, and it says %zu",
                       stated > length ? "truncated" : "padded", length, stated);
    hw_take(&in, in.left - CHECKSUM_SIZE);
    if (hw_get_int(&in, CHECKSUM_SIZE) != hw_blob_checksum(data, length - CHECKSUM_SIZE))
        return hw_fail(HAUL_EBLOB, "the blob is damaged: its checksum does not match");
    if (version != HW_BLOB_VERSION)
        return hw_fail(
            HAUL_EVERSION,
            "the blob has format version %u, and this release reads %d: upgrade both ends together",
            version, HW_BLOB_VERSION);
    return HAUL_OK;
}

int hw_blob_parse(const void *data, size_t length, struct hw_blob *blob)
{
    int status = check_frame(data, length);

    if (status)
        return status;

    struct hw_reader in =
        hw_reader_on((const uint8_t *)data + HEADER_SIZE, length - HEADER_SIZE - CHECKSUM_SIZE);

    *blob = (struct hw_blob){0};

    bool valid = get_contact(&in, &blob->contact);

    blob->scope = (enum hw_blob_scope)hw_get_int(&in, 1);
    blob->region_count = (uint32_t)hw_get_int(&in, 4);
    if (!valid || in.bad || blob->scope > HW_SCOPE_RANGES ||
        (blob->contact.name[0] &&
         hw_identity_is_whole(&blob->contact.identity) != (blob->scope == HW_SCOPE_ALL)))
        return hw_fail(HAUL_EBLOB, "the blob's description of the agent is malformed");
    if (blob->region_count > HAUL_MAX_REGIONS)
        return hw_fail(HAUL_ELIMIT, "the blob has %u regions, and the limit is %u",
                       blob->region_count, HAUL_MAX_REGIONS);
    blob->proofs = hw_take(&in, proofs_size(blob));
    blob->regions = in;
    for (uint32_t i = 0; i < blob->region_count; i++) {
        struct hw_region_record record;

        if (!hw_blob_get_region(&in, &record))
            return hw_fail(HAUL_EBLOB, "region %u of the blob is malformed", i);
    }
    return HAUL_OK;
}
