/* Structs that carry their size, and may be a later release's. */
#include "plugin/abi/calls.h"

#define MAX_SIZE 65536

static int read_size(const void *theirs, size_t least, const char *name, uint32_t *size)
{
    memcpy(size, theirs, sizeof(*size));
    if (*size < least || *size > MAX_SIZE)
        return hw_fail(HAUL_EINVAL, "the size field of struct %s is %u; set it to its sizeof", name,
                       *size);
    return HAUL_OK;
}

int hw_read_params(void *ours, size_t size, const void *theirs, uint32_t known_flags,
                   const char *name)
{
    const uint8_t *bytes = theirs;
    uint32_t stated;
    uint32_t flags;

    memset(ours, 0, size);
    if (!theirs)
        return HAUL_OK;
    if (read_size(theirs, size, name, &stated))
        return HAUL_EINVAL;
    for (size_t i = size; i < stated; i++)
        if (bytes[i])
            return hw_fail(HAUL_EINVAL,
                           "struct %s sets a field, at offset %zu, that this release does not know",
                           name, i);
    memcpy(ours, theirs, size);
    memcpy(&flags, bytes + sizeof(stated), sizeof(flags));
    if (flags & ~known_flags)
        return hw_fail(HAUL_EINVAL, "struct %s has unknown flags %#x", name, flags & ~known_flags);
    return HAUL_OK;
}

int hw_clear_info(void *theirs, size_t size, const char *name)
{
    uint32_t stated;

    if (!theirs)
        return hw_missing("info");
    if (read_size(theirs, size, name, &stated))
        return HAUL_EINVAL;
    memset((char *)theirs + sizeof(stated), 0, stated - sizeof(stated));
    return HAUL_OK;
}
