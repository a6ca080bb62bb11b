/* Edits blobs as a faulty host might, by the layout in docs/formats.md, and mends the checksum. */
#ifndef RIG_FORGE_H
#define RIG_FORGE_H

#include "test/support/support.h"

#define BLOB_ID 16
#define BLOB_TOKEN 24
#define BLOB_NAME 41

/* The fields of a region's record, from its address. */
enum {
    RECORD_ID = -8,
    RECORD_ADDRESS = 0,
    RECORD_LENGTH = 8,
    RECORD_FLAGS = 16,
    RECORD_MEMORY = 24
};

/* Where the record of the region at this address has it. */
ptrdiff_t forge_find(struct t_blob blob, uint64_t address);
/* Overwrites bytes of the blob, and corrects its checksum. */
void forge(struct t_blob blob, ptrdiff_t offset, const void *bytes, size_t length);

#endif
