/*
 * An ordered index whose nodes lie inside their owners, so that no operation allocates or fails.
 * Each takes logarithmic time. The caller does the locking. Zeroed memory is an empty index.
 */
#ifndef HW_INDEX_H
#define HW_INDEX_H

#include <bsd/sys/tree.h>

#include "plugin/base/util.h"

/* Nodes are ordered by `major`, and then by `minor`. */
struct hw_index_node {
    RB_ENTRY(hw_index_node) entry;
    uint64_t major;
    uint64_t minor;
    size_t size; /* of the subtree, for finding a node by its position */
};

RB_HEAD(hw_index, hw_index_node);

/*
 * Inserts a node under these numbers. Returns false, and leaves it out, if another node has them
 * already.
 */
bool hw_index_add(struct hw_index *index, struct hw_index_node *node, uint64_t major,
                  uint64_t minor);

/* Takes out a node that is in the index. */
void hw_index_remove(struct hw_index *index, struct hw_index_node *node);

/* Empties an index whose nodes are each the start of a block from malloc(), and frees those. */
void hw_index_free(struct hw_index *index);

/* Returns the node with exactly these numbers, or NULL. */
struct hw_index_node *hw_index_find(const struct hw_index *index, uint64_t major, uint64_t minor);

/* Returns the first node that is not before these numbers, or NULL. */
struct hw_index_node *hw_index_from(const struct hw_index *index, uint64_t major, uint64_t minor);

/* Returns the node that has `position` others before it, or NULL. */
struct hw_index_node *hw_index_at(const struct hw_index *index, size_t position);

/* Returns the first node with this `major` and at least this `minor`, or NULL. */
struct hw_index_node *hw_index_first_of(const struct hw_index *index, uint64_t major,
                                        uint64_t minor);

/* Returns the next node with the same `major`, or NULL. */
struct hw_index_node *hw_index_next_of(struct hw_index_node *node);

/* Returns how many nodes the index has, in constant time. */
static inline size_t hw_index_count(const struct hw_index *index)
{
    return RB_EMPTY(index) ? 0 : RB_ROOT(index)->size;
}

/*
 * Returns the address `offset` bytes before the node, or NULL for NULL. HW_INDEX_OWNER() uses it.
 */
static inline void *hw_index_owner(struct hw_index_node *node, size_t offset)
{
    return node ? (char *)node - offset : NULL;
}

/* The struct of which `node` is that member; NULL for NULL. */
#define HW_INDEX_OWNER(node, type, member) ((type *)hw_index_owner(node, offsetof(type, member)))

#endif
