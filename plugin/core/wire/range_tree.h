/*
 * Address ranges that may overlap, and the search for the newest one around a given range. Nodes
 * lie inside their owners. The caller does the locking. Zeroed memory is an empty tree.
 */
#ifndef HW_WIRE_RANGE_TREE_H
#define HW_WIRE_RANGE_TREE_H

#include "plugin/base/index.h"

struct hw_range {
    RB_ENTRY(hw_range) entry;
    uint64_t start;
    uint64_t end;
    /*
     * Indexed by `write`: its id, which is larger for a newer one; 0 for a write if it is
     * read-only.
     */
    uint64_t rank[2];
    /* The highest `end` and `rank` in its subtree. A search skips the subtrees that cannot win. */
    uint64_t top_end;
    uint64_t top_rank[2];
};

RB_HEAD(hw_range_tree, hw_range);

/*
 * Inserts a range whose `start`, `end` and `rank` the caller has set. No two ranges may have the
 * same id.
 */
void hw_range_tree_add(struct hw_range_tree *tree, struct hw_range *range);

/* Takes out a range that is in the tree. */
void hw_range_tree_remove(struct hw_range_tree *tree, struct hw_range *range);

/*
 * Returns the range of the highest rank above `floor` that starts at or before `start`, and ends at
 * or after `end`. Returns NULL if there is none.
 */
struct hw_range *hw_range_tree_best(const struct hw_range_tree *tree, uint64_t start, uint64_t end,
                                    bool write, uint64_t floor);

/* Returns the range that starts exactly at `start` and has the next id above `id`, or NULL. */
struct hw_range *hw_range_tree_next_at(struct hw_range_tree *tree, uint64_t start, uint64_t id);

#endif
