/*
 * Growing arrays. One whose items start with a 64-bit number can be kept sorted by it and searched.
 * In each function `size` is that of one item. The caller does the locking.
 */
#ifndef HW_ARRAY_H
#define HW_ARRAY_H

#include <stdlib.h>
#include <string.h>

#include "plugin/base/util.h"

struct hw_array {
    void *items;
    size_t count;
    size_t capacity;
};

/* Makes room for `count` items in all. Returns false without memory. */
static inline bool hw_array_reserve(struct hw_array *array, size_t count, size_t size)
{
    if (array->items && count <= array->capacity)
        return true;

    size_t capacity = hw_max(hw_max(count, 2 * array->capacity), 4);
    void *items = reallocarray(array->items, capacity, size);

    if (!items)
        return false;
    array->items = items;
    array->capacity = capacity;
    return true;
}

/* Opens a gap for one item at `index`. Returns the gap, or NULL without memory. */
static inline void *hw_array_insert(struct hw_array *array, size_t index, size_t size)
{
    if (!hw_array_reserve(array, array->count + 1, size))
        return NULL;

    char *gap = (char *)array->items + index * size;

    memmove(gap + size, gap, (array->count++ - index) * size);
    return gap;
}

/* Removes the item at `index`, and closes the gap. */
static inline void hw_array_remove(struct hw_array *array, size_t index, size_t size)
{
    char *item = (char *)array->items + index * size;

    memmove(item, item + size, (--array->count - index) * size);
}

/* Returns the 64-bit number with which the item at `index` starts. */
static inline uint64_t hw_array_number(const struct hw_array *array, size_t index, size_t size)
{
    uint64_t number;

    memcpy(&number, (const char *)array->items + index * size, sizeof(number));
    return number;
}

/*
 * Returns the index of the first item whose number is at least `number`, in a sorted array. It is a
 * binary search without branches.
 */
static inline size_t hw_array_search(const struct hw_array *array, uint64_t number, size_t size)
{
    size_t low = 0;

    if (!array->count)
        return 0;
    for (size_t left = array->count; left > 1; left -= left / 2)
        low = hw_array_number(array, low + left / 2, size) < number ? low + left / 2 : low;
    return low + (hw_array_number(array, low, size) < number);
}

/*
 * Returns the item with that number in a sorted array, or NULL. Stores in `*index` where it is or
 * would be inserted.
 */
static inline void *hw_array_find(const struct hw_array *array, uint64_t number, size_t size,
                                  size_t *index)
{
    *index = hw_array_search(array, number, size);
    if (*index == array->count)
        return NULL;

    char *item = (char *)array->items + *index * size;

    return memcmp(item, &number, sizeof(number)) ? NULL : item;
}

/* Frees the items, and leaves an empty array. */
static inline void hw_array_free(struct hw_array *array)
{
    free(array->items);
    *array = (struct hw_array){0};
}

#endif
