/*
 * Structs that carry their size, and may be an earlier or a later release's. Fields that the
 * program's struct lacks read as zero, and are not written.
 */
#include "plugin/abi/calls.h"

#define MAX_SIZE 65536

/* Each struct's size in the release that brought it. These never change. */
static const struct {
    const char *name;
    uint32_t size;
} first_sizes[] = {
    {"haul_agent_params", 32}, {"haul_agent_info", 272}, {"haul_region_params", 40},
    {"haul_region_info", 288}, {"haul_blob_params", 24}, {"haul_peer_info", 792},
    {"haul_xfer_params", 112}, {"haul_post_params", 56}, {"haul_xfer_info", 1176},
    {"haul_lease_params", 32}, {"haul_cue_params", 32},  {"haul_team_params", 72},
    {"haul_team_info", 1676},  {"haul_hold_params", 72}, {"haul_weights_params", 72},
};

static bool was_released(const char *name, uint32_t size)
{
    for (size_t i = 0; i < HW_COUNT(first_sizes); i++)
        if (!strcmp(first_sizes[i].name, name))
            return size >= first_sizes[i].size;
    return false;
}

static int read_size(const void *theirs, size_t ours, const char *name, uint32_t *size)
{
    memcpy(size, theirs, sizeof(*size));
    if (*size > MAX_SIZE || (*size < ours && !was_released(name, *size)))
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
    memcpy(ours, theirs, hw_min(size, stated));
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

void hw_give_info(void *theirs, const void *ours, size_t size)
{
    uint32_t stated;

    memcpy(&stated, theirs, sizeof(stated));
    memcpy(theirs, ours, hw_min(size, stated));
    memcpy(theirs, &stated, sizeof(stated));
}
