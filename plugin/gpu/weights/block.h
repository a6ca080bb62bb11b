/*
 * What one thread block does in a pass over weights: one run of one box. CUDA compiles this for
 * the kernels, and C for the simulated driver, where a block's threads take turns between barriers.
 */
#ifndef HW_GPU_WEIGHTS_BLOCK_H
#define HW_GPU_WEIGHTS_BLOCK_H

#include "plugin/gpu/weights/args.h"
#include "plugin/gpu/weights/primitives.h"
#include "plugin/weights/format.h"

#define HW_WARP 32u
/* Vectors that a thread loads before it uses the first. More would not fit its registers. */
#define HW_UPDATE_DEPTH 2u
#define HW_DIGEST_DEPTH 4u

/* A block's shared memory. */
struct hw_block {
    struct hw_vector keys[HW_GROUP / 4];
    struct hw_box box;
    struct haul_box_result *result;
    uint64_t first_tile;
    uint64_t end_tile;
    bool records;
    uint32_t counts[2]; /* of the tile's small and large changes */
    struct hw_record record;
};

/* Finds the block's box and tiles. Each thread also makes one key. */
HW_WEIGHTS_INLINE void hw_block_start(struct hw_block *block, struct hw_gpu_pass_args args,
                                      uint64_t run)
{
    HW_EACH_THREAD(thread)
    {
        block->keys[thread / 4].part[thread % 4] = hw_index_key(thread);
        if (thread)
            continue;

        const struct hw_box *boxes = (const struct hw_box *)HW_REACH(args.boxes);
        uint64_t index = hw_box_of_run(boxes, args.box_count, run);
        const struct hw_box *box = &block->box;

        block->box = boxes[index];
        block->result = (struct haul_box_result *)HW_REACH(args.results) + index;
        block->first_tile = (run - box->first_run) * HW_RUN_TILES;
        block->end_tile = hw_box_tiles(box) - block->first_tile < HW_RUN_TILES
                              ? hw_box_tiles(box)
                              : block->first_tile + HW_RUN_TILES;
        block->records = box->delta && *(volatile uint64_t *)&block->result->delta_length <=
                                           box->delta_size - hw_directory_size(box);
        block->counts[0] = block->counts[1] = 0;
    }
    hw_barrier();
}

/* Up to 32 bytes of a tensor, which give one vector of words. */
struct hw_loaded {
    struct hw_vector low;
    struct hw_vector high;
};

/* Loads the 8, 16 or 32 bytes of a tensor that give one vector of words. */
HW_WEIGHTS_INLINE struct hw_loaded hw_block_load(uint64_t address, enum hw_load kind)
{
    struct hw_loaded loaded = {{{0}}, {{0}}};

    loaded.low = kind == HW_LOAD_8 ? hw_load_8(address) : hw_load_16(address);
    if (kind > HW_LOAD_16)
        loaded.high = hw_load_16(address + 16);
    return loaded;
}

/* The eight words, 16 bits each. */
HW_WEIGHTS_INLINE struct hw_vector hw_block_words(struct hw_loaded loaded, enum hw_load kind)
{
    struct hw_vector words = loaded.low;

    HW_UNROLL
    for (uint32_t i = 0; i < 4; i++) {
        uint32_t bytes = loaded.low.part[i / 2] >> i % 2 * 16;
        struct hw_vector floats = i < 2 ? loaded.low : loaded.high;

        if (kind == HW_LOAD_8)
            words.part[i] = (bytes & 0xff) | (bytes & 0xff00) << 8;
        else if (kind > HW_LOAD_16)
            words.part[i] = hw_cast_pair(floats.part[i % 2 * 2], floats.part[i % 2 * 2 + 1],
                                         kind == HW_LOAD_AS_BF16);
    }
    return words;
}

/* The digest of a vector of words, whose first has this place. */
HW_WEIGHTS_INLINE uint64_t hw_block_weigh(const struct hw_block *block, struct hw_vector words,
                                          uint64_t place)
{
    uint64_t sum = 0;

    HW_UNROLL
    for (uint32_t half = 0; half < 2; half++) {
        struct hw_vector keys = block->keys[(uint32_t)place % HW_GROUP / 4 + half];

        HW_UNROLL
        for (uint32_t i = 0; i < 4; i++)
            sum += (uint64_t)keys.part[i] * (words.part[half * 2 + i / 2] >> i % 2 * 16 & 0xffff);
    }
    return sum * hw_group_key(place);
}

/* Records a change. Small ones fill `changes` from the front, and large ones from the back. */
HW_WEIGHTS_INLINE void hw_block_note(struct hw_block *block, uint32_t *changes, uint32_t change)
{
    bool is_large = hw_change_is_large(change);
    uint32_t earlier = hw_count_one(&block->counts[is_large]);

    changes[is_large ? HW_TILE - 1 - earlier : earlier] = change;
}

/* Notes each of a vector's words that differs. The first has this number in its tile. */
HW_WEIGHTS_INLINE void hw_block_compare(struct hw_block *block, uint32_t *changes, uint32_t first,
                                        struct hw_vector old, struct hw_vector words)
{
    HW_UNROLL
    for (uint32_t i = 0; i < 4; i += 2) {
        uint64_t before = old.part[i] | (uint64_t)old.part[i + 1] << 32;
        uint64_t after = words.part[i] | (uint64_t)words.part[i + 1] << 32;

        for (uint64_t bits = before ^ after; bits;) {
            uint32_t shift = hw_lowest_bit(bits) / 16 * 16;

            hw_block_note(block, changes,
                          hw_change(first + 2 * i + shift / 16, (uint32_t)(before >> shift),
                                    (uint32_t)(after >> shift)));
            bits &= ~(UINT64_C(0xffff) << shift);
        }
    }
}

/* Stores a vector's eight words: 8 bits each for HW_LOAD_8, else 16. */
HW_WEIGHTS_INLINE void hw_block_store(uint64_t address, struct hw_vector words, enum hw_load kind)
{
    if (kind != HW_LOAD_8) {
        hw_store_16(address, words);
        return;
    }

    uint32_t pairs[4];

    HW_UNROLL
    for (uint32_t i = 0; i < 4; i++)
        pairs[i] = (words.part[i] | words.part[i] >> 8) & 0xffff;
    hw_store_8(address, pairs[0] | pairs[1] << 16, pairs[2] | pairs[3] << 16);
}

/* What a pass that scans does with each tile. Only `copy` and `records` vary at run time. */
struct hw_block_work {
    bool updates;
    uint64_t copy;
    bool records;
    uint32_t *changes; /* HW_TILE of them, in shared memory */
};

/* One thread's share of a tile whose rows are aligned vectors. Returns its digest. */
HW_WEIGHTS_INLINE uint64_t hw_block_scan_vectors(struct hw_block *block, struct hw_block_work work,
                                                 uint64_t tile, uint32_t thread, enum hw_load kind)
{
    const uint32_t depth = work.updates ? HW_UPDATE_DEPTH : HW_DIGEST_DEPTH;
    const uint32_t stride = HW_GPU_PASS_THREADS * HW_BOX_VECTOR;
    const uint64_t word_size = kind == HW_LOAD_8 ? 1 : 2;
    const enum hw_load as_it_is = kind == HW_LOAD_8 ? HW_LOAD_8 : HW_LOAD_16;
    uint32_t count = hw_tile_words(&block->box, tile);
    uint64_t digest = 0;

    HW_NO_UNROLL
    for (uint32_t first = thread * HW_BOX_VECTOR; first < count; first += depth * stride) {
        struct hw_word at[HW_DIGEST_DEPTH];
        struct hw_loaded fresh[HW_DIGEST_DEPTH];
        struct hw_loaded kept[HW_DIGEST_DEPTH];

        /* Past the tile's end it loads its first vector again, so that no load is behind a branch.
         */
        HW_UNROLL
        for (uint32_t k = 0; k < depth; k++)
            at[k] = hw_box_word(&block->box, tile * HW_TILE + first +
                                                 (first + k * stride < count ? k * stride : 0));
        HW_UNROLL
        for (uint32_t k = 0; k < depth; k++) {
            fresh[k] = hw_block_load(at[k].tensor, kind);
            kept[k] = work.updates ? hw_block_load(work.copy + at[k].place * word_size, as_it_is)
                                   : fresh[k];
        }
        HW_UNROLL
        for (uint32_t k = 0; k < depth; k++) {
            struct hw_vector words = hw_block_words(fresh[k], kind);
            struct hw_vector old = hw_block_words(kept[k], as_it_is);
            uint64_t weight = hw_block_weigh(block, words, at[k].place);
            bool counts = first + k * stride < count;
            uint32_t differs = (words.part[0] ^ old.part[0]) | (words.part[1] ^ old.part[1]) |
                               (words.part[2] ^ old.part[2]) | (words.part[3] ^ old.part[3]);

            digest += counts ? weight : 0;
            if (!work.updates || !counts || !differs)
                continue;
            hw_block_store(work.copy + at[k].place * word_size, words, kind);
            if (work.records)
                hw_block_compare(block, work.changes, first + k * stride, old, words);
        }
    }
    return digest;
}

/* Scans any other tile, word by word, and returns its digest. */
HW_WEIGHTS_INLINE uint64_t hw_block_scan_singly(struct hw_block *block, struct hw_block_work work,
                                                uint64_t tile, uint32_t thread)
{
    const struct hw_box *box = &block->box;
    uint32_t count = hw_tile_words(box, tile);
    uint64_t digest = 0;

    HW_NO_UNROLL
    for (uint32_t i = thread; i < count; i += HW_GPU_PASS_THREADS) {
        struct hw_word at = hw_box_word(box, tile * HW_TILE + i);
        uint32_t word = hw_word_cast(box, HW_REACH(at.tensor));
        uint32_t key = block->keys[at.place % HW_GROUP / 4].part[at.place % 4];

        digest += (uint64_t)key * word * hw_group_key(at.place);
        if (!work.updates)
            continue;

        void *kept = HW_REACH(work.copy + at.place * box->word_size);
        uint32_t old = hw_word_get(box, kept);

        if (old != word)
            hw_word_set(box, kept, word);
        if (old != word && work.records)
            hw_block_note(block, work.changes, hw_change(i, old, word));
    }
    return digest;
}

/* Scans one thread's share of a tile, with the loads that suit the box. Returns its digest. */
HW_WEIGHTS_INLINE uint64_t hw_block_scan_tile(struct hw_block *block, struct hw_block_work work,
                                              uint64_t tile, uint32_t thread)
{
    uint32_t kind = block->box.is_aligned ? block->box.load : (uint32_t)HW_LOAD_SINGLY;

    if (kind == HW_LOAD_16)
        return hw_block_scan_vectors(block, work, tile, thread, HW_LOAD_16);
    if (kind == HW_LOAD_8)
        return hw_block_scan_vectors(block, work, tile, thread, HW_LOAD_8);
    if (work.updates && kind == HW_LOAD_AS_BF16)
        return hw_block_scan_vectors(block, work, tile, thread, HW_LOAD_AS_BF16);
    if (work.updates && kind == HW_LOAD_AS_F16)
        return hw_block_scan_vectors(block, work, tile, thread, HW_LOAD_AS_F16);
    return hw_block_scan_singly(block, work, tile, thread);
}

/* Takes room for the tile's record. Once one does not fit, the delta is of no use. */
HW_WEIGHTS_INLINE void hw_block_reserve(struct hw_block *block, uint64_t tile)
{
    const struct hw_box *box = &block->box;
    struct hw_record record = {0, block->counts[0], block->counts[1]};
    uint32_t size = hw_record_size(record.small, record.large);
    uint64_t offset =
        size ? hw_directory_size(box) + hw_add(&block->result->delta_length, size) : 0;

    block->records = offset + size <= box->delta_size;
    record.offset = block->records ? (uint32_t)offset : 0;
    ((uint32_t *)HW_REACH(box->delta))[tile] = record.offset;
    block->record = record;
    block->counts[0] = block->counts[1] = 0;
}

/* Moves the tile's changes from shared memory into the delta. All threads come here. */
HW_WEIGHTS_INLINE void hw_block_record(struct hw_block *block, const uint32_t *changes,
                                       uint64_t tile)
{
    hw_barrier();
    HW_EACH_THREAD(thread)
    {
        if (!thread)
            hw_block_reserve(block, tile);
    }
    hw_barrier();
    HW_EACH_THREAD(thread)
    {
        struct hw_record record = block->record;
        uint32_t count = record.offset ? record.small + record.large : 0;

        for (uint32_t i = thread; i < count; i += HW_GPU_PASS_THREADS)
            hw_record_put((uint16_t *)HW_REACH(block->box.delta), record, changes, i);
    }
    hw_barrier();
}

/* HAUL_WEIGHTS_UPDATE, with room for `changes`; or HAUL_WEIGHTS_DIGEST. */
HW_WEIGHTS_INLINE void hw_block_scan(struct hw_block *block, bool updates, uint64_t copy,
                                     uint32_t *changes)
{
    uint64_t digest = 0;

    HW_NO_UNROLL
    for (uint64_t tile = block->first_tile; tile < block->end_tile; tile++) {
        struct hw_block_work work = {updates, copy, updates && block->records, changes};

        HW_EACH_THREAD(thread)
        {
            digest += hw_block_scan_tile(block, work, tile, thread);
        }
        if (work.records)
            hw_block_record(block, changes, tile);
    }
    hw_add_all(&block->result->digest, digest);
}

/* HAUL_WEIGHTS_APPLY. Each warp takes one tile. */
HW_WEIGHTS_INLINE void hw_block_apply(const struct hw_block *block)
{
    const struct hw_box *box = &block->box;
    const uint16_t *delta = (const uint16_t *)HW_REACH(box->delta);

    HW_EACH_THREAD(thread)
    {
        uint64_t tile = block->first_tile + thread / HW_WARP;

        if (tile >= block->end_tile)
            continue;

        struct hw_record record = hw_record_find(box, delta, tile);

        for (uint32_t i = thread % HW_WARP; i < record.small + record.large; i += HW_WARP) {
            uint32_t change = hw_record_get(delta, record, i);

            if ((uint16_t)change < hw_tile_words(box, tile)) {
                void *at = HW_REACH(hw_box_word(box, tile * HW_TILE + (uint16_t)change).tensor);

                hw_word_set(box, at, hw_word_get(box, at) + (change >> 16));
            }
        }
    }
}

/* HAUL_WEIGHTS_CLEAR. */
HW_WEIGHTS_INLINE void hw_block_clear(const struct hw_block *block)
{
    const struct hw_box *box = &block->box;
    const struct hw_vector zeros = {{0}};
    uint64_t step = box->is_aligned ? HW_BOX_VECTOR : 1;
    uint64_t end = block->end_tile * HW_TILE < box->words ? block->end_tile * HW_TILE : box->words;

    HW_EACH_THREAD(thread)
    {
        for (uint64_t i = block->first_tile * HW_TILE + thread * step; i < end;
             i += HW_GPU_PASS_THREADS * step) {
            uint64_t address = hw_box_word(box, i).tensor;

            if (box->is_aligned)
                hw_block_store(address, zeros, (enum hw_load)box->load);
            else
                hw_word_set(box, HW_REACH(address), 0);
        }
    }
}

#endif
