/*
 * Finds a lease by its id, and the lease that expires first. A server opens one for each request,
 * so this is a hash table and a heap, which take a fraction of the time of plugin/base/index.h.
 * The caller does the locking. Zeroed memory is an empty table.
 */
#ifndef HW_STATE_LEASE_TABLE_H
#define HW_STATE_LEASE_TABLE_H

#include "plugin/base/array.h"

struct hw_lease_node {
    uint64_t id;
    struct hw_lease_node *next; /* in its bucket */
    size_t place;               /* in the heap, while it is scheduled */
};

struct hw_lease_table {
    struct hw_lease_node **buckets;
    unsigned bits; /* there are 2 to this power of them */
    size_t count;
    struct hw_array heap;
};

/* Returns the node with that id, or NULL. */
struct hw_lease_node *hw_lease_table_find(const struct hw_lease_table *table, uint64_t id);

/*
 * Adds a node whose id is not there yet, and schedules it for `deadline`. Returns false without
 * memory.
 */
bool hw_lease_table_add(struct hw_lease_table *table, struct hw_lease_node *node, int64_t deadline);

/* Removes a node that has been unscheduled. */
void hw_lease_table_remove(struct hw_lease_table *table, struct hw_lease_node *node);

/* Empties the table, and hands each node to `drop`. */
void hw_lease_table_free(struct hw_lease_table *table, void (*drop)(struct hw_lease_node *node));

/* Returns the scheduled node with the earliest deadline, or NULL. */
struct hw_lease_node *hw_lease_table_first(const struct hw_lease_table *table);

/* Returns the deadline of a scheduled node. */
int64_t hw_lease_table_deadline(const struct hw_lease_table *table,
                                const struct hw_lease_node *node);

/* Gives a scheduled node a new deadline. */
void hw_lease_table_reschedule(struct hw_lease_table *table, struct hw_lease_node *node,
                               int64_t deadline);

/* Takes a scheduled node out of the heap. It can still be found by its id. */
void hw_lease_table_unschedule(struct hw_lease_table *table, struct hw_lease_node *node);

#endif
