/*
 * The regions of one agent, found by id, address or name. Any thread may use a table, and each
 * operation takes logarithmic time.
 */
#ifndef HW_WIRE_REGION_TABLE_H
#define HW_WIRE_REGION_TABLE_H

#include <pthread.h>

#include "plugin/core/wire/region_ref.h"

struct hw_region_table {
    pthread_mutex_t lock;
    struct hw_index by_id;
    struct hw_range_tree by_address;
    RB_HEAD(hw_region_names, hw_region_ref) by_name; /* only the regions that have one */
    /*
     * How many regions have the flag of this name. Of any two that overlap, the later one has it.
     */
    atomic_uint overlapped;
    uint64_t changes; /* counts the regions that were added or removed */
};

void hw_region_table_init(struct hw_region_table *table);
void hw_region_table_free(struct hw_region_table *table);
/* Takes a reference of its own. An id that is there already is left as it is. */
int hw_region_table_add(struct hw_region_table *table, struct hw_region_ref *ref);
void hw_region_table_remove(struct hw_region_table *table, uint64_t id);
size_t hw_region_table_count(struct hw_region_table *table);

/* Each of these returns a new reference, or NULL. Where several regions fit, it is the newest. */

struct hw_region_ref *hw_region_table_by_id(struct hw_region_table *table, uint64_t id);
/* The region that holds the whole range. For a `write`, a read-only one is the last choice. */
struct hw_region_ref *hw_region_table_by_range(struct hw_region_table *table, uint64_t address,
                                               uint64_t length, bool write);
/*
 * The same, for a range that is wanted right after one in `last`. Each request names a model's
 * layers in the same order, so the region that followed the last time is tried before a search.
 */
struct hw_region_ref *hw_region_table_following(struct hw_region_table *table,
                                                struct hw_region_ref *last, uint64_t address,
                                                uint64_t length, bool write);
/* The region `id`, when it is wanted right after `last`. The last follower is tried first. */
struct hw_region_ref *hw_region_table_following_id(struct hw_region_table *table,
                                                   struct hw_region_ref *last, uint64_t id);
struct hw_region_ref *hw_region_table_by_name(struct hw_region_table *table, const char *name);
/* Positions count from 0, in the order of the ids. */
struct hw_region_ref *hw_region_table_by_position(struct hw_region_table *table, size_t position);
/* Of the regions that start at this address, the one with the next id above `id`. */
struct hw_region_ref *hw_region_table_next_at(struct hw_region_table *table, uint64_t address,
                                              uint64_t id);
/* The region with the next higher id. */
struct hw_region_ref *hw_region_table_after(struct hw_region_table *table, uint64_t id);

/* Whether any two regions overlap. It takes no lock. */
static inline bool hw_region_table_has_overlaps(const struct hw_region_table *table)
{
    return atomic_load_explicit(&table->overlapped, memory_order_relaxed);
}

/* Whether a region that is newer than `id`, and allows the access, shares a byte with the range. */
bool hw_region_table_shadows(struct hw_region_table *table, uint64_t id, uint64_t address,
                             uint64_t length, bool write);

#endif
