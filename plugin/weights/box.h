/*
 * A box of a tensor as the passes walk it. C and CUDA both compile this.
 *
 * A pass sees words: 16 bits of an element, or a byte where elements have an odd size. They are
 * numbered in the box's row-major order. A word's place is its index in the publisher's copy.
 */
#ifndef HW_WEIGHTS_BOX_H
#define HW_WEIGHTS_BOX_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __CUDACC__
#define HW_WEIGHTS_INLINE static __device__ __forceinline__
#else
#define HW_WEIGHTS_INLINE static inline __attribute__((always_inline))
#endif

#define HW_BOX_DIMS 5    /* after neighbours are folded */
#define HW_TILE 8192u    /* words whose changes make one record of a delta */
#define HW_RUN_TILES 8u  /* tiles that a thread, or a GPU's thread block, takes at once */
#define HW_BOX_VECTOR 8u /* words that a GPU's thread loads at once */

/* What vector code can load from a tensor. Rows with gaps and rarer casts go word by word. */
enum hw_load { HW_LOAD_SINGLY, HW_LOAD_8, HW_LOAD_16, HW_LOAD_AS_BF16, HW_LOAD_AS_F16 };

struct hw_box_dim {
    uint64_t count;
    uint64_t stride;       /* in the tensor, in bytes */
    uint64_t place_stride; /* in the copy, in words */
};

struct hw_box {
    uint64_t tensor; /* the address of the first word, or of the element that is cast to it */
    uint64_t place;
    uint64_t words;
    uint64_t first_run;  /* the runs of all earlier boxes */
    uint64_t delta;      /* an address, or 0 */
    uint32_t delta_size; /* in units of 16 bits */
    uint8_t word_size;
    uint8_t from; /* enum haul_float, like `to`; both are 0 without a cast */
    uint8_t to;
    uint8_t load; /* enum hw_load */
    uint32_t dim_count;
    uint32_t is_aligned; /* its rows are whole, aligned vectors in the tensor and in the copy */
    struct hw_box_dim dims[HW_BOX_DIMS]; /* the innermost first */
};

/* Where one word is. */
struct hw_word {
    uint64_t tensor;
    uint64_t place;
    uint64_t column; /* its index in the innermost dimension */
};

/* Finds the word with this number. */
HW_WEIGHTS_INLINE struct hw_word hw_box_word(const struct hw_box *box, uint64_t number)
{
    struct hw_word word = {box->tensor, box->place, number};
    uint32_t last = box->dim_count - 1;

    for (uint32_t i = 0; i < last; i++) {
        uint64_t outer = number / box->dims[i].count;
        uint64_t index = number - outer * box->dims[i].count;

        word.tensor += index * box->dims[i].stride;
        word.place += index * box->dims[i].place_stride;
        word.column = i ? word.column : index;
        number = outer;
    }
    word.tensor += number * box->dims[last].stride;
    word.place += number * box->dims[last].place_stride;
    return word;
}

/* How many tiles the box has. The last may be short. */
HW_WEIGHTS_INLINE uint64_t hw_box_tiles(const struct hw_box *box)
{
    return (box->words + HW_TILE - 1) / HW_TILE;
}

/* How many words one of its tiles has. */
HW_WEIGHTS_INLINE uint32_t hw_tile_words(const struct hw_box *box, uint64_t tile)
{
    uint64_t left = box->words - tile * HW_TILE;

    return left < HW_TILE ? (uint32_t)left : HW_TILE;
}

/* The index of the box that has this run. */
HW_WEIGHTS_INLINE uint64_t hw_box_of_run(const struct hw_box *boxes, uint64_t count, uint64_t run)
{
    uint64_t low = 0;

    while (count - low > 1) {
        uint64_t middle = (low + count) / 2;

        if (boxes[middle].first_run <= run)
            low = middle;
        else
            count = middle;
    }
    return low;
}

#endif
