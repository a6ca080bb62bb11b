/* Cuts a region into pieces, and encodes and decodes their keys. */
#include <stdlib.h>

#include "verbs_backend/memory/mem.h"

bool hv_keys_split(struct hv_keys *keys, uint64_t address, uint64_t length, unsigned shift)
{
    if (shift > HV_WHOLE)
        return false;

    uint64_t more = ((address + length - 1) >> shift) - (address >> shift);

    keys->shift = shift;
    keys->address = address;
    keys->first = address >> shift;
    keys->pieces = more + 1;
    return more < HV_MAX_PIECES;
}

void hv_keys_put(struct hw_writer *out, const struct hv_mem *mem, uint32_t rails)
{
    const struct hv_keys *keys = &mem->keys;
    uint32_t near = keys->near;

    rails &= keys->rails;
    hw_put_int(out, keys->shift, 1);
    hw_put_int(out, keys->flags, 1);
    hw_put_int(out, rails, 4);
    hw_put_int(out, near & rails ? near & rails : rails, 4);
    for (size_t i = 0; i < hv_keys_count(keys); i++)
        hw_put_int(out, hv_has(rails, i % keys->rail_count) ? mem->rkeys[i] : 0, 4);
}

int hv_keys_get(struct hw_reader *in, uint64_t address, uint64_t length, unsigned rail_count,
                struct hv_keys **out)
{
    struct hv_keys head = {.rail_count = rail_count};
    bool fits = hv_keys_split(&head, address, length, hw_get_int(in, 1));

    head.flags = hw_get_int(in, 1);
    head.rails = hw_get_int(in, 4);
    head.near = hw_get_int(in, 4);

    size_t size = hv_keys_count(&head) * sizeof(*head.table);
    const void *table = fits ? hw_take(in, size) : NULL;

    if (!table)
        return hw_fail(HAUL_EIO, "the peer sent malformed verbs keys");

    struct hv_keys *keys = malloc(sizeof(*keys) + size);

    if (!keys)
        return hw_no_memory("a peer's keys");
    *keys = head;
    keys->table = memcpy(keys + 1, table, size);
    *out = keys;
    return HAUL_OK;
}

void hv_keys_free(struct hv_keys *keys)
{
    if (keys)
        free(keys->fault);
    free(keys);
}
