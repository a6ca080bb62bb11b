/* The digest and the delta, as docs/formats.md defines them. C and CUDA both compile this. */
#ifndef HW_WEIGHTS_FORMAT_H
#define HW_WEIGHTS_FORMAT_H

#include "plugin/weights/box.h"

/*
 * A digest is the sum of each word times two odd keys: one for its group of places, and one for
 * its index in that group. So vector code needs one multiplication for a word.
 */
#define HW_GROUP 256u

/* The key of the group that has this place. */
HW_WEIGHTS_INLINE uint64_t hw_group_key(uint64_t place)
{
    uint64_t key = (place / HW_GROUP + 1) * UINT64_C(0x9e3779b97f4a7c15);

    key = (key ^ key >> 32) * UINT64_C(0xd6e8feb86659fd93);
    return (key ^ key >> 32) | 1;
}

/* The key of an index within any group. */
HW_WEIGHTS_INLINE uint32_t hw_index_key(uint32_t index)
{
    return (uint32_t)hw_group_key(((UINT64_C(1) << 48) + index) * HW_GROUP);
}

/*
 * A delta is counted in units of 16 bits. It begins with a 32-bit offset for each tile: that of its
 * record, or 0. A record has the numbers of small and of large changes, one unit for each small
 * one, and two for each large one.
 */
#define HW_RECORD_HEAD 2u
#define HW_SMALL_STEP 4 /* the most by which a small change moves a word, up or down */

/* While a tile is compared, a change is its word's number in the tile, and the difference above. */
HW_WEIGHTS_INLINE uint32_t hw_change(uint32_t number, uint32_t old, uint32_t fresh)
{
    return number | (fresh - old) << 16;
}

/* Whether a change needs two units. */
HW_WEIGHTS_INLINE bool hw_change_is_large(uint32_t change)
{
    return change + (HW_SMALL_STEP << 16) >= (2 * HW_SMALL_STEP + 1) << 16;
}

/* A small change as one unit: the difference in 3 bits, above the number. */
HW_WEIGHTS_INLINE uint16_t hw_change_pack(uint32_t change)
{
    int32_t step = (int32_t)change >> 16;

    return (uint16_t)(change % HW_TILE + (uint32_t)(step + HW_SMALL_STEP - (step > 0)) * HW_TILE);
}

/* The inverse of hw_change_pack(). */
HW_WEIGHTS_INLINE uint32_t hw_change_unpack(uint32_t unit)
{
    uint32_t code = unit / HW_TILE;

    return unit % HW_TILE | (code - HW_SMALL_STEP + (code >= HW_SMALL_STEP)) << 16;
}

/* The units ahead of a delta's records. */
HW_WEIGHTS_INLINE uint64_t hw_directory_size(const struct hw_box *box)
{
    return 2 * hw_box_tiles(box);
}

struct hw_record {
    uint32_t offset; /* in the delta; 0 if there is none */
    uint32_t small;
    uint32_t large;
};

/* The units of a record with these numbers of changes. */
HW_WEIGHTS_INLINE uint32_t hw_record_size(uint32_t small, uint32_t large)
{
    return small + large ? HW_RECORD_HEAD + small + 2 * large : 0;
}

/*
 * Writes the record's change with this index. `changes` has HW_TILE entries: the small ones from
 * its start, and the large ones from its end.
 */
HW_WEIGHTS_INLINE void hw_record_put(uint16_t *delta, struct hw_record record,
                                     const uint32_t *changes, uint32_t index)
{
    uint16_t *head = delta + record.offset;

    if (!index) {
        head[0] = (uint16_t)record.small;
        head[1] = (uint16_t)record.large;
    }
    if (index < record.small) {
        head[HW_RECORD_HEAD + index] = hw_change_pack(changes[index]);
        return;
    }

    uint32_t change = changes[HW_TILE - 1 - (index - record.small)];

    head[HW_RECORD_HEAD + 2 * index - record.small] = (uint16_t)change;
    head[HW_RECORD_HEAD + 2 * index - record.small + 1] = (uint16_t)(change >> 16);
}

/* A tile's record. It came from a peer, so one that lies outside the delta counts as empty. */
HW_WEIGHTS_INLINE struct hw_record hw_record_find(const struct hw_box *box, const uint16_t *delta,
                                                  uint64_t tile)
{
    struct hw_record record = {((const uint32_t *)(const void *)delta)[tile], 0, 0};
    uint64_t offset = record.offset;

    if (offset && offset + HW_RECORD_HEAD <= box->delta_size) {
        record.small = delta[offset];
        record.large = delta[offset + 1];
    }
    if (offset + hw_record_size(record.small, record.large) > box->delta_size)
        record.small = record.large = 0;
    return record;
}

/* Reads the record's change with this index. */
HW_WEIGHTS_INLINE uint32_t hw_record_get(const uint16_t *delta, struct hw_record record,
                                         uint32_t index)
{
    const uint16_t *units = delta + record.offset + HW_RECORD_HEAD;

    if (index < record.small)
        return hw_change_unpack(units[index]);
    return units[2 * index - record.small] | (uint32_t)units[2 * index - record.small + 1] << 16;
}

#endif
