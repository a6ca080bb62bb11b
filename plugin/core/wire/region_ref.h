/* A counted reference to a region of either side: its extent, its name and its metadata. */
#ifndef HW_WIRE_REGION_REF_H
#define HW_WIRE_REGION_REF_H

#include <stdatomic.h>

#include "haulway.h"
#include "plugin/core/wire/range_tree.h"
#include "plugin/engine/plan.h"

/* A peer's region is only this. The agent's own, struct hw_region, embeds it. */
struct hw_region_ref {
    struct hw_extent extent;
    atomic_uint references;
    const char *name; /* "" if it has none */
    void (*free)(struct hw_region_ref *ref);
    const void *metadata;
    uint32_t metadata_length;

    /* Its place in the one table that it can be in, under that table's lock. */
    struct hw_range by_address;
    struct hw_index_node by_id;
    RB_ENTRY(hw_region_ref) by_name;
    bool overlapped; /* it overlapped another region of the table when it was added */
    /* The region wanted after this one. Valid while the table's `changes` is `follower_at`. */
    struct hw_region_ref *follower;
    uint64_t follower_at;
};

/* A region as a blob or a frame describes it. `metadata` points into those bytes. */
struct hw_region_record {
    struct hw_extent extent;
    const void *metadata;
    uint32_t metadata_length;
    char name[HAUL_MAX_NAME + 1];
};

/* Returns whether the region's owner tells its subscribers of it. */
static inline bool hw_region_ref_is_published(const struct hw_region_ref *ref)
{
    return ref->name[0] || ref->extent.flags & HAUL_REGION_PUBLISHED;
}

/* Returns the region that an extent belongs to. It takes no new reference. */
static inline struct hw_region_ref *hw_region_ref_of(const struct hw_extent *extent)
{
    return HW_CONTAINER(extent, struct hw_region_ref, extent);
}

/* Takes one more reference, and returns `ref`. It needs no lock. */
static inline struct hw_region_ref *hw_region_ref_hold(struct hw_region_ref *ref)
{
    atomic_fetch_add_explicit(&ref->references, 1, memory_order_relaxed);
    return ref;
}

/* Drops a reference, unless `ref` is NULL. The last one frees the region. It needs no lock. */
static inline void hw_region_ref_put(struct hw_region_ref *ref)
{
    if (ref && atomic_fetch_sub_explicit(&ref->references, 1, memory_order_acq_rel) == 1)
        ref->free(ref);
}

/* Copies the record of a peer's region. Returns it with one reference, or NULL without memory. */
struct hw_region_ref *hw_region_ref_new(const struct hw_region_record *record);

/* Fills in what the program is told of a region. It needs no lock. */
void hw_region_ref_describe(const struct hw_region_ref *ref, struct haul_region_info *info);

#endif
