/*
 * The blob: an agent's contact and the records of its regions, as the program passes them to a
 * peer. docs/formats.md has the layout.
 */
#ifndef HW_WIRE_BLOB_H
#define HW_WIRE_BLOB_H

#include "notify/identity.h"
#include "plugin/base/wire.h"
#include "plugin/core/wire/region_ref.h"

#define HW_BLOB_VERSION 1

/* A blob that was checked from end to end. */
struct hw_blob {
    struct nt_contact contact;
    uint32_t region_count;
    struct hw_reader regions; /* stands at the first record, for hw_blob_get_region() */
};

/* `blob` points into `data` afterwards. */
int hw_blob_parse(const void *data, size_t length, struct hw_blob *blob);
/* `buffer` and `length` are as in blob_export(). A brief blob has no name and no address. */
int hw_blob_write(const struct nt_contact *contact, struct hw_region_ref *const *refs, size_t count,
                  bool brief, void *buffer, size_t *length);

/* Writes a region's record, as in a blob or HW_FRAME_PUBLISH. The metadata must follow it. */
void hw_blob_put_region(struct hw_writer *out, const struct hw_region_ref *ref);
/* Reads a region's record and its metadata. Returns false if they are malformed. */
bool hw_blob_get_region(struct hw_reader *in, struct hw_region_record *record);

/* A later release may have more kinds of memory. Their records are well-formed but useless here. */
static inline bool hw_memory_is_known(const struct hw_extent *extent)
{
    return extent->memory == HAUL_MEMORY_HOST || extent->memory == HAUL_MEMORY_CUDA;
}

/* CRC-32, as in zlib. */
uint32_t hw_blob_checksum(const void *data, size_t length);

#endif
