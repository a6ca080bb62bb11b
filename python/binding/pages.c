/* Checks the page numbers of a view. */
#include "python/binding/indices.h"

/* Each says whether all are in range: a bad one makes itself or `last` minus it negative. */
HP_VECTORIZED static bool all_narrow_fit(const uint32_t *values, int count, uint32_t last)
{
    uint32_t signs = 0;

    for (int i = 0; i < count; i++)
        signs |= values[i] | (last - values[i]);
    return !(signs >> 31);
}

HP_VECTORIZED static bool all_wide_fit(const uint64_t *values, int count, uint64_t last)
{
    uint64_t signs = 0;

    for (int i = 0; i < count; i++)
        signs |= values[i] | (last - values[i]);
    return !(signs >> 63);
}

int hp_check_pages(const void *values, int count, int width, int last)
{
    const struct hp_indices pages = {values, (uint64_t)width};

    if (width == 4 ? all_narrow_fit(values, count, (uint32_t)last)
                   : all_wide_fit(values, count, (uint64_t)last))
        return -1;
    for (int i = 0; i < count; i++)
        if (last < 0 || hp_index_at(pages, (uint64_t)i) > (uint64_t)last)
            return i;
    return -1;
}
