/*
 * What the list and the paged form share while a transfer's plans are being built. An entry is a
 * block of a list, or a layer of a group. No session's lock is needed.
 */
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

/* A part while it is being built. `room` is how many segments its plan can take. */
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
    size_t first_part_builder; /* the earlier ones belong to earlier groups */
    const uint64_t *ids[2];    /* each side's region for every layer of this group, or NULL */
    /* Where the last entry went. */
    struct part_builder *part_builder;
    const struct hw_extent *extents[2];
    uint32_t positions[2];
};

/* Returns the side's region at that position. */
static inline const struct hw_extent *extent_at(const struct side *side, size_t position)
{
    return ((const struct hw_extent *const *)side->extents.items)[position];
}

/* Returns whether any of the top-level paged fields is set. */
static inline bool hw_plan_is_paged(const struct haul_xfer_params *params)
{
    return params->layer_count || params->block_length || params->local.page_count ||
           params->remote.page_count;
}

/* Returns a new reference to a region of that side which contains the range, or NULL. */
struct hw_region_ref *hw_region_set_find(const struct hw_region_set *allowed, int side,
                                         uint64_t address, uint64_t length);

/* Returns HAUL_EREVOKED, with a message that region `id` of that side is no longer known. */
int hw_plan_region_gone(const struct hw_session *session, int side, uint64_t id);

/*
 * Finds the regions of an entry's local and remote range, and the part for their kinds of memory,
 * and points the builder at them. Fails if a range lies in no region that allows the access.
 */
int hw_plan_select_regions(struct builder *builder, uint64_t entry, const uint64_t addresses[2],
                           const uint64_t lengths[2]);

/*
 * Checks the list of blocks in `params`, and adds them to the builder's parts. Returns HAUL_OK or
 * an error.
 */
int hw_plan_add_list(struct builder *builder, const struct haul_xfer_params *params);

/*
 * Checks the top-level paged fields of `params`, and adds them as one group. Returns HAUL_OK or an
 * error.
 */
int hw_plan_add_paged(struct builder *builder, const struct haul_xfer_params *params);

/* Checks the groups in `params`, and gives each its own parts. Returns HAUL_OK or an error. */
int hw_plan_add_groups(struct builder *builder, const struct haul_xfer_params *params);

#endif
