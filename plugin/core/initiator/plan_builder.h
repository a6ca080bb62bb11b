/* What the list and the paged form share while a transfer's plans are being built. */
#ifndef HW_INITIATOR_PLAN_BUILDER_H
#define HW_INITIATOR_PLAN_BUILDER_H

#include "plugin/core/initiator/xfer.h"

/* One side's regions of one part. */
struct side {
    struct hw_array extents;
    struct hw_array index; /* of index_entry, by address; empty while there is only one region */
};

struct index_entry {
    uint64_t address;
    const struct hw_extent *extent;
    uint32_t position;
};

struct part_builder {
    struct hw_plan plan;
    struct side sides[2];
    uint64_t room;
};

struct builder {
    struct hw_xfer *xfer;
    const char *unit; /* what an error calls an entry */
    bool has_layers;  /* the entries are layers, and not blocks */
    uint64_t count;
    struct hw_array part_builders;
    size_t first_part_builder; /* those before it are of earlier groups */
    const uint64_t *ids[2];    /* each side's region for every layer of this group, or NULL */
    /* Where the last entry went. */
    struct part_builder *part_builder;
    const struct hw_extent *extents[2];
    uint32_t positions[2];
};

static inline const struct hw_extent *extent_at(const struct side *side, size_t position)
{
    return ((const struct hw_extent *const *)side->extents.items)[position];
}

static inline bool hw_plan_is_paged(const struct haul_xfer_params *params)
{
    return params->layer_count || params->block_length || params->local.page_count ||
           params->remote.page_count;
}

/* A new reference to a region of that side which holds the range, or NULL. */
struct hw_region_ref *hw_region_set_find(const struct hw_region_set *allowed, int side,
                                         uint64_t address, uint64_t length);

/* Returns HAUL_EREVOKED, with a message that region `id` of that side is no longer known. */
int hw_plan_region_gone(const struct hw_session *session, int side, uint64_t id);

/* Points the builder at the regions and the draft for these two ranges. */
int hw_plan_select_regions(struct builder *builder, uint64_t entry, const uint64_t addresses[2],
                           const uint64_t lengths[2]);

/* Each checks its fields of `params`, and fills the drafts. */
int hw_plan_add_list(struct builder *builder, const struct haul_xfer_params *params);
int hw_plan_add_paged(struct builder *builder, const struct haul_xfer_params *params);
int hw_plan_add_groups(struct builder *builder, const struct haul_xfer_params *params);

#endif
