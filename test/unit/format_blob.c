/* The stored blob is read, and written again byte for byte. */
#include "plugin/base/error.h"
#include "plugin/core/wire/blob.h"
#include "test/support/check.h"
#include "test/unit/stored.h"

static struct hw_region_ref *next_area(struct hw_blob *blob)
{
    struct hw_region_record record;

    CHECK(hw_blob_get_region(&blob->regions, &record));
    return hw_region_ref_new(&record);
}

static void test_blob(const char *name, enum hw_blob_scope scope)
{
    struct stored in = stored("blob", name);
    struct stored out = {.length = sizeof(out.bytes)};
    char text[NT_ADDRESS_TEXT];
    struct hw_blob blob;

    CHECK_EQ(hw_blob_parse(in.bytes, in.length, &blob), HAUL_OK);
    CHECK_EQ(blob.contact.id, 0x1122334455667788);
    CHECK_EQ(blob.contact.token[15], 15);
    CHECK_STR(blob.contact.name, "decode-0");
    CHECK_STR(nt_address_text(&blob.contact.addresses.items[0], text), "127.0.0.1:7000");
    CHECK_STR(nt_address_text(&blob.contact.addresses.items[1], text), "[::1]:7001");
    CHECK_EQ(blob.contact.netns_id, 0x12345678f0000000);
    CHECK_EQ(hw_identity_generation(&blob.contact.identity), 3);
    CHECK_EQ(blob.scope, scope);
    CHECK(scope == HW_SCOPE_ALL || blob.proofs[2 * HW_PROOF_SIZE - 1] == 63);
    CHECK_EQ(blob.region_count, 2);

    struct hw_region_ref *refs[2];

    refs[0] = next_area(&blob);
    refs[1] = next_area(&blob);
    CHECK_STR(refs[0]->name, "kv");
    CHECK_EQ(refs[0]->extent.address, 0x20010000);
    CHECK_EQ(refs[0]->extent.flags, HAUL_REGION_SHARED);
    CHECK_EQ(refs[1]->extent.id, 5);
    CHECK_EQ(refs[1]->extent.length, 70 * HW_GIB);
    CHECK_EQ(refs[1]->extent.memory, HAUL_MEMORY_CUDA);
    CHECK_EQ(refs[1]->extent.device, 3);
    CHECK_EQ(refs[1]->extent.flags, HAUL_REGION_READ_ONLY);
    CHECK_EQ(hw_blob_write(&blob, refs, false, out.bytes, &out.length), HAUL_OK);
    check_same_bytes(out.bytes, out.length, "blob", name);
    hw_region_ref_put(refs[0]);
    hw_region_ref_put(refs[1]);
}

static void reseal(struct stored *blob)
{
    uint32_t length = (uint32_t)blob->length;

    memcpy(blob->bytes + 12, &length, 4);

    uint32_t checksum = hw_blob_checksum(blob->bytes, length - 4);

    memcpy(blob->bytes + length - 4, &checksum, 4);
}

static void test_other_releases(void)
{
    struct stored in = stored("blob", "blob");
    struct hw_blob blob;

    in.length += 9;
    reseal(&in);
    CHECK_EQ(hw_blob_parse(in.bytes, in.length, &blob), HAUL_OK);
    CHECK_EQ(blob.region_count, 2);
    in.bytes[8] = 1;
    reseal(&in);
    CHECK_EQ(hw_blob_parse(in.bytes, in.length, &blob), HAUL_EVERSION);
    CHECK_HAS(hw_error(), "version 1, and this release reads 2");
}

int main(void)
{
    test_blob("blob", HW_SCOPE_ALL);
    test_blob("selecting", HW_SCOPE_REGIONS);
    test_other_releases();
    return 0;
}
