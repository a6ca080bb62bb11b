/* Keeps a table's three indexes in step. */
#include "plugin/core/wire/region_table.h"

#include <string.h>

#include "plugin/base/error.h"

/* Among equal names the newest comes first. */
static int compare_names(const struct hw_region_ref *a, const struct hw_region_ref *b)
{
    int order = strcmp(a->name, b->name);

    return order ? order : (a->extent.id < b->extent.id) - (a->extent.id > b->extent.id);
}

RB_GENERATE_INTERNAL(hw_region_names, hw_region_ref, by_name, compare_names,
                     __attribute__((unused)) static)

static struct hw_region_ref *ref_of(struct hw_index_node *node)
{
    return HW_INDEX_OWNER(node, struct hw_region_ref, by_id);
}

/* Whether a region with a higher id than `id` shares a byte with the range. */
static bool overlaps(const struct hw_region_table *table, uint64_t address, uint64_t length,
                     bool write, uint64_t id)
{
    return hw_range_tree_best(&table->by_address, address + length - 1, address + 1, write, id);
}

static int add(struct hw_region_table *table, struct hw_region_ref *ref)
{
    const struct hw_extent *extent = &ref->extent;

    if (hw_index_count(&table->by_id) >= HAUL_MAX_REGIONS &&
        !hw_index_find(&table->by_id, extent->id, 0))
        return hw_fail(HAUL_ELIMIT, "an agent can have at most %u regions", HAUL_MAX_REGIONS);
    if (!hw_index_add(&table->by_id, &ref->by_id, extent->id, 0))
        return HAUL_OK;
    hw_region_ref_hold(ref);
    ref->overlapped = overlaps(table, extent->address, extent->length, false, 0);
    table->overlapped += ref->overlapped;
    table->changes++;
    ref->by_address = (struct hw_range){
        .start = extent->address,
        .end = extent->address + extent->length,
        .rank = {extent->id, extent->flags & HAUL_REGION_READ_ONLY ? 0 : extent->id}};
    hw_range_tree_add(&table->by_address, &ref->by_address);
    if (ref->name[0])
        RB_INSERT(hw_region_names, &table->by_name, ref);
    return HAUL_OK;
}

/* The table's reference passes to the caller. */
static void take_out(struct hw_region_table *table, struct hw_region_ref *ref)
{
    table->overlapped -= ref->overlapped;
    table->changes++;
    hw_range_tree_remove(&table->by_address, &ref->by_address);
    hw_index_remove(&table->by_id, &ref->by_id);
    if (ref->name[0])
        RB_REMOVE(hw_region_names, &table->by_name, ref);
}

void hw_region_table_init(struct hw_region_table *table)
{
    *table = (struct hw_region_table){0};
    pthread_mutex_init(&table->lock, NULL);
}

void hw_region_table_free(struct hw_region_table *table)
{
    struct hw_region_ref *ref;

    while ((ref = ref_of(hw_index_at(&table->by_id, 0)))) {
        take_out(table, ref);
        hw_region_ref_put(ref);
    }
}

int hw_region_table_add(struct hw_region_table *table, struct hw_region_ref *ref)
{
    pthread_mutex_lock(&table->lock);
    int status = add(table, ref);

    pthread_mutex_unlock(&table->lock);
    return status;
}

void hw_region_table_remove(struct hw_region_table *table, uint64_t id)
{
    pthread_mutex_lock(&table->lock);
    struct hw_region_ref *ref = ref_of(hw_index_find(&table->by_id, id, 0));

    if (ref)
        take_out(table, ref);
    pthread_mutex_unlock(&table->lock);
    hw_region_ref_put(ref);
}

size_t hw_region_table_count(struct hw_region_table *table)
{
    pthread_mutex_lock(&table->lock);
    size_t count = hw_index_count(&table->by_id);

    pthread_mutex_unlock(&table->lock);
    return count;
}

static struct hw_region_ref *unlock_with(struct hw_region_table *table, struct hw_region_ref *ref)
{
    if (ref)
        hw_region_ref_hold(ref);
    pthread_mutex_unlock(&table->lock);
    return ref;
}

struct hw_region_ref *hw_region_table_by_id(struct hw_region_table *table, uint64_t id)
{
    pthread_mutex_lock(&table->lock);
    return unlock_with(table, ref_of(hw_index_find(&table->by_id, id, 0)));
}

struct hw_region_ref *hw_region_table_by_position(struct hw_region_table *table, size_t position)
{
    pthread_mutex_lock(&table->lock);
    return unlock_with(table, ref_of(hw_index_at(&table->by_id, position)));
}

struct hw_region_ref *hw_region_table_after(struct hw_region_table *table, uint64_t id)
{
    pthread_mutex_lock(&table->lock);
    return unlock_with(table, ref_of(hw_index_from(&table->by_id, id, 1)));
}

struct hw_region_ref *hw_region_table_next_at(struct hw_region_table *table, uint64_t address,
                                              uint64_t id)
{
    pthread_mutex_lock(&table->lock);
    struct hw_range *range = hw_range_tree_next_at(&table->by_address, address, id);

    return unlock_with(table, range ? HW_CONTAINER(range, struct hw_region_ref, by_address) : NULL);
}

struct hw_region_ref *hw_region_table_by_name(struct hw_region_table *table, const char *name)
{
    struct hw_region_ref wanted = {.extent.id = UINT64_MAX, .name = name};

    pthread_mutex_lock(&table->lock);
    struct hw_region_ref *ref = RB_NFIND(hw_region_names, &table->by_name, &wanted);

    return unlock_with(table, ref && !strcmp(ref->name, name) ? ref : NULL);
}

static struct hw_region_ref *search(struct hw_region_table *table, uint64_t address,
                                    uint64_t length, bool write)
{
    if (length > UINT64_MAX - address)
        return NULL;

    struct hw_range *range =
        hw_range_tree_best(&table->by_address, address, address + length, write, 0);

    if (!range && write)
        range = hw_range_tree_best(&table->by_address, address, address + length, false, 0);
    return range ? HW_CONTAINER(range, struct hw_region_ref, by_address) : NULL;
}

struct hw_region_ref *hw_region_table_by_range(struct hw_region_table *table, uint64_t address,
                                               uint64_t length, bool write)
{
    pthread_mutex_lock(&table->lock);
    return unlock_with(table, search(table, address, length, write));
}

struct hw_region_ref *hw_region_table_following(struct hw_region_table *table,
                                                struct hw_region_ref *last, uint64_t address,
                                                uint64_t length, bool write)
{
    pthread_mutex_lock(&table->lock);
    struct hw_region_ref *ref = last->follower_at == table->changes ? last->follower : NULL;

    /* Where regions overlap, one that holds the range may not be the newest. */
    if (!ref || hw_region_table_has_overlaps(table) ||
        !hw_within(address, length, ref->extent.address, ref->extent.length)) {
        ref = last->follower = search(table, address, length, write);
        last->follower_at = table->changes;
    }
    return unlock_with(table, ref);
}

struct hw_region_ref *hw_region_table_following_id(struct hw_region_table *table,
                                                   struct hw_region_ref *last, uint64_t id)
{
    pthread_mutex_lock(&table->lock);
    struct hw_region_ref *ref = last->follower_at == table->changes ? last->follower : NULL;

    if (!ref || ref->extent.id != id) {
        ref = last->follower = ref_of(hw_index_find(&table->by_id, id, 0));
        last->follower_at = table->changes;
    }
    return unlock_with(table, ref);
}

bool hw_region_table_shadows(struct hw_region_table *table, uint64_t id, uint64_t address,
                             uint64_t length, bool write)
{
    pthread_mutex_lock(&table->lock);
    bool shadowed = overlaps(table, address, length, write, id);

    pthread_mutex_unlock(&table->lock);
    return shadowed;
}
