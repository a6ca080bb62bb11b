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
     * How many regions have hw_region_ref.overlapped set. Of any two that overlap, the later one
     * has.
     */
    atomic_uint overlapped;
    uint64_t changes; /* counts the regions that were added or removed */
};

/* Makes an empty table. */
void hw_region_table_init(struct hw_region_table *table);

/* Drops the table's references. No other thread may use it any more. */
void hw_region_table_free(struct hw_region_table *table);

/*
 * Adds a region, and takes a reference to it. An id that is there already is left as it is. Takes
 * the table's lock. Returns HAUL_OK, or HAUL_ELIMIT if the table is full.
 */
int hw_region_table_add(struct hw_region_table *table, struct hw_region_ref *ref);

/*
 * Removes the region with that id, if there is one, and drops the table's reference. Takes the
 * table's lock.
 */
void hw_region_table_remove(struct hw_region_table *table, uint64_t id);

/* Returns how many regions the table has. Takes the table's lock. */
size_t hw_region_table_count(struct hw_region_table *table);

/* Returns a new reference to the region with that id, or NULL. Takes the table's lock. */
struct hw_region_ref *hw_region_table_by_id(struct hw_region_table *table, uint64_t id);

/*
 * Returns a new reference to the newest region that contains the whole range, or NULL. For a
 * `write`, a read-only one is the last choice. Takes the table's lock.
 */
struct hw_region_ref *hw_region_table_by_range(struct hw_region_table *table, uint64_t address,
                                               uint64_t length, bool write);

/*
 * Does what hw_region_table_by_range() does, for a range that is wanted right after one in `last`.
 * Each request names a model's layers in the same order, so the region that followed the last time
 * is tried before a search.
 */
struct hw_region_ref *hw_region_table_following(struct hw_region_table *table,
                                                struct hw_region_ref *last, uint64_t address,
                                                uint64_t length, bool write);

/*
 * Does what hw_region_table_by_id() does, for a region that is wanted right after `last`. The one
 * that followed the last time is tried first.
 */
struct hw_region_ref *hw_region_table_following_id(struct hw_region_table *table,
                                                   struct hw_region_ref *last, uint64_t id);

/* Returns a new reference to the newest region with that name, or NULL. Takes the table's lock. */
struct hw_region_ref *hw_region_table_by_name(struct hw_region_table *table, const char *name);

/*
 * Returns a new reference to the region at that position, or NULL. Positions count from 0, in the
 * order of the ids. Takes the table's lock.
 */
struct hw_region_ref *hw_region_table_by_position(struct hw_region_table *table, size_t position);

/*
 * Returns a new reference to the region that starts at `address` and has the next id above `id`, or
 * NULL. Takes the table's lock.
 */
struct hw_region_ref *hw_region_table_next_at(struct hw_region_table *table, uint64_t address,
                                              uint64_t id);

/*
 * Returns a new reference to the region with the next id above `id`, or NULL. Takes the table's
 * lock.
 */
struct hw_region_ref *hw_region_table_after(struct hw_region_table *table, uint64_t id);

/* Returns whether any two regions overlap. It needs no lock. */
static inline bool hw_region_table_has_overlaps(const struct hw_region_table *table)
{
    return atomic_load_explicit(&table->overlapped, memory_order_relaxed);
}

/*
 * Returns whether a region that is newer than `id`, and allows the access, shares a byte with the
 * range. Takes the table's lock.
 */
bool hw_region_table_shadows(struct hw_region_table *table, uint64_t id, uint64_t address,
                             uint64_t length, bool write);

#endif
