/* Folds a flat descriptor list into runs, once, so that each request looks up few of them. */
#include "python/binding/indices.h"

static bool continues(const struct hp_run *run, const struct hp_descriptor *next)
{
    if (next->length != run->length || next->address <= run->address)
        return false;
    return run->count == 1 || next->address == run->address + run->count * run->stride;
}

uint64_t hp_find_runs(const struct hp_descriptor *descriptors, const uint64_t *regions,
                      uint64_t count, struct hp_run *runs)
{
    uint64_t found = 0;

    for (uint64_t i = 0; i < count; found++) {
        struct hp_run run = {i, 1, descriptors[i].address, descriptors[i].length,
                             descriptors[i].length};

        for (i++; i < count && regions[i] == regions[i - 1] && continues(&run, &descriptors[i]);
             i++)
            if (run.count++ == 1)
                run.stride = descriptors[i].address - run.address;
        if (runs)
            runs[found] = run;
    }
    return found;
}
