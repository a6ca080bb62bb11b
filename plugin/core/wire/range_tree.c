/* An interval tree, built on one of libbsd's red-black trees. */
#include "plugin/core/wire/range_tree.h"

/*
 * A red-black tree of n nodes has at most 2 log2(n + 1) levels, and a search keeps one node of
 * each.
 */
#define MAX_LEVELS 128

static void take_in(struct hw_range *range, const struct hw_range *child)
{
    if (!child)
        return;
    range->top_end = hw_max(range->top_end, child->top_end);
    range->top_rank[0] = hw_max(range->top_rank[0], child->top_rank[0]);
    range->top_rank[1] = hw_max(range->top_rank[1], child->top_rank[1]);
}

static void sum_up(struct hw_range *range)
{
    range->top_end = range->end;
    range->top_rank[0] = range->rank[0];
    range->top_rank[1] = range->rank[1];
    take_in(range, RB_LEFT(range, entry));
    take_in(range, RB_RIGHT(range, entry));
}

static int compare(const struct hw_range *a, const struct hw_range *b)
{
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return (a->rank[0] > b->rank[0]) - (a->rank[0] < b->rank[0]);
}

#undef RB_AUGMENT
#define RB_AUGMENT(range) sum_up(range)
RB_GENERATE_INTERNAL(hw_range_tree, hw_range, entry, compare, __attribute__((unused)) static)

void hw_range_tree_add(struct hw_range_tree *tree, struct hw_range *range)
{
    RB_LEFT(range, entry) = RB_RIGHT(range, entry) = NULL;
    sum_up(range);
    RB_INSERT(hw_range_tree, tree, range);
    /* The tree calls sum_up() for the nodes that it relinks, but not for all those above them. */
    for (struct hw_range *above = RB_PARENT(range, entry); above; above = RB_PARENT(above, entry))
        take_in(above, range);
}

void hw_range_tree_remove(struct hw_range_tree *tree, struct hw_range *range)
{
    struct hw_range *above = RB_PARENT(range, entry);

    RB_REMOVE(hw_range_tree, tree, range);
    for (; above; above = RB_PARENT(above, entry))
        sum_up(above);
}

struct hw_range *hw_range_tree_best(const struct hw_range_tree *tree, uint64_t start, uint64_t end,
                                    bool write, uint64_t floor)
{
    struct hw_range *later[MAX_LEVELS];
    struct hw_range *range = RB_ROOT(tree);
    struct hw_range *best = NULL;
    unsigned count = 0;

    while (range || count) {
        range = range ? range : later[--count];

        struct hw_range *left = RB_LEFT(range, entry);
        struct hw_range *right = RB_RIGHT(range, entry);

        if (range->top_end < end || range->top_rank[write] <= floor) {
            range = NULL;
            continue;
        }
        if (range->start > start) {
            range = left;
            continue;
        }
        if (range->end >= end && range->rank[write] > floor) {
            best = range;
            floor = range->rank[write];
        }
        if (!left || left->top_end < end) {
            range = right;
            continue;
        }
        /* The more promising side goes first, since what it finds may rule out the other. */
        range = right && right->top_rank[write] > left->top_rank[write] ? right : left;
        if (right)
            later[count++] = range == left ? right : left;
    }
    return best;
}

struct hw_range *hw_range_tree_next_at(struct hw_range_tree *tree, uint64_t start, uint64_t id)
{
    struct hw_range wanted = {.start = start, .rank = {id + 1}};
    struct hw_range *range = RB_NFIND(hw_range_tree, tree, &wanted);

    return range && range->start == start ? range : NULL;
}
