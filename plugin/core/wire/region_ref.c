/* Makes the record of a peer's region, and describes any region to the program. */
#include "plugin/core/wire/region_ref.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void free_ref(struct hw_region_ref *ref)
{
    free(ref);
}

struct hw_region_ref *hw_region_ref_new(const struct hw_region_record *record)
{
    size_t size = strlen(record->name) + 1;
    struct hw_region_ref *ref = malloc(sizeof(*ref) + size + record->metadata_length);

    if (!ref)
        return NULL;

    char *name = memcpy(ref + 1, record->name, size);

    if (record->metadata_length)
        memcpy(name + size, record->metadata, record->metadata_length);
    *ref = (struct hw_region_ref){record->extent, 1,           name,
                                  free_ref,       name + size, record->metadata_length};
    return ref;
}

void hw_region_ref_describe(const struct hw_region_ref *ref, struct haul_region_info *info)
{
    info->flags = ref->extent.flags;
    info->address = ref->extent.address;
    info->length = ref->extent.length;
    info->memory = ref->extent.memory;
    info->device = ref->extent.device;
    info->id = ref->extent.id;
    info->metadata_length = ref->metadata_length;
    snprintf(info->name, sizeof(info->name), "%s", ref->name);
}
