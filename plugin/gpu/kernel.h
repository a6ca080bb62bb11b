/*
 * The kernels' arguments, and how a copy is cut into rows. C and CUDA both compile it.
 *
 * A row is a piece of one block that a group of 2, 4, 8 or 16 threads copies in one pass. All rows
 * cost about the same, so blocks of mixed sizes spread evenly over the GPU.
 *
 * Whole layers of aligned pages, the usual request, need no rows. A layer's pages count as one
 * array of 16-byte vectors, and each thread block copies one tile of it. That fills every warp,
 * whatever the length of a page, and takes few registers.
 */
#ifndef HW_GPU_KERNEL_H
#define HW_GPU_KERNEL_H

#include <stdint.h>

#ifdef __CUDACC__
#define HW_GPU_INLINE static __device__ __forceinline__
#else
#define HW_GPU_INLINE static inline
#endif

#define HW_GPU_COPY_KERNEL "haulway_copy"
#define HW_GPU_SHORT_KERNEL "haulway_copy_short"
#define HW_GPU_TILE_KERNEL "haulway_copy_tiles"
#define HW_GPU_SHORT_TILE_KERNEL "haulway_copy_tiles_short"
#define HW_GPU_FETCHING_KERNEL "haulway_copy_tiles_fetching"
#define HW_GPU_SORT_KERNEL "haulway_sort"
#define HW_GPU_COUNTER_KERNEL "haulway_counter"

#define HW_GPU_MAX_THREADS 1024
#define HW_GPU_THREAD_BYTES 128 /* a thread's share of a row: eight 16-byte loads in flight */
#define HW_GPU_FEW 32           /* entries that fit in the arguments, and need no upload */
#define HW_GPU_DIMS 4
#define HW_GPU_VECTOR 16
#define HW_GPU_TILE_THREADS 128
#define HW_GPU_TILE_DEPTH 2 /* vectors for each of those threads */
#define HW_GPU_TILE (HW_GPU_TILE_THREADS * HW_GPU_TILE_DEPTH)
#define HW_GPU_FETCHERS 64 /* thread blocks that keep PCIe busy beside the tiles */
#define HW_GPU_MAX_ENTRY (UINT32_C(1) << 31)
#define HW_GPU_SORT_THREADS 256
#define HW_GPU_SORT_GROUPS 4096

/* One block of a list, or the bases of one layer. */
struct hw_gpu_entry {
    uint64_t to;
    uint64_t from;
    uint32_t length;
    uint32_t first_row;
};

struct hw_gpu_pages {
    const uint32_t *to; /* NULL for a list */
    const uint32_t *from;
    uint64_t to_stride;
    uint64_t from_stride;
    uint64_t block_length;
    uint64_t begin; /* the bytes to move, counted from the start of the first block */
    uint64_t end;
    uint32_t count;
    uint32_t first; /* the first block's page, in the first entry's layer */
};

/* The inner dimensions of a paged copy, innermost first. Each of their rows counts as a block. */
struct hw_gpu_dims {
    uint32_t dim_count;
    uint32_t first;                 /* the first block's position among those of its page */
    uint32_t counts[HW_GPU_DIMS];   /* each at least 2 */
    uint64_t inverses[HW_GPU_DIMS]; /* 2^64 / count, rounded up: a GPU has no integer division */
    uint64_t to_strides[HW_GPU_DIMS];
    uint64_t from_strides[HW_GPU_DIMS];
};

/* What all layers of a copy by tiles share. */
struct hw_gpu_tiles {
    uint64_t to_stride;
    uint64_t from_stride;
    uint64_t inverse; /* 2^64 / page_vectors, rounded up */
    uint32_t page_vectors;
    uint32_t layer_vectors; /* 0 if the copy cannot go by tiles */
};

struct hw_gpu_copy {
    const struct hw_gpu_entry *entries; /* NULL: they are in `few` */
    uint32_t entry_count;
    uint32_t first_row; /* the first entry's */
    uint32_t row_count;
    uint32_t block_rows;  /* rows in each block, or 0 if that varies */
    uint32_t group_shift; /* log2 of the threads that share a row */
    struct hw_gpu_pages pages;
    struct hw_gpu_dims dims;
    struct hw_gpu_tiles tiles;
    struct hw_gpu_entry few[HW_GPU_FEW];
};

/*
 * A paged copy whose description fits in the arguments, and so needs no launch to upload it: the
 * layers' entries, and right behind them the two page arrays. The pointers in `copy` are unused.
 */
struct hw_gpu_short_copy {
    struct hw_gpu_copy copy;
    struct hw_gpu_entry description[128];
};

/*
 * A copy by tiles whose description fits in the 4 KiB of arguments that every driver takes: the two
 * bases of each layer, and right behind them the two numbers of each page.
 */
struct hw_gpu_short_tiles {
    struct hw_gpu_tiles tiles;
    uint32_t layers;
    uint32_t narrow; /* the numbers have 16 bits each, and not 32 */
    union {
        uint64_t bases[507];
        uint32_t pages[2 * 507];
    };
};

struct hw_gpu_row {
    uint64_t to;
    uint64_t from;
    uint32_t length; /* may be 0 */
};

/* For each group of a sort. All are 0 before its first pass. */
struct hw_gpu_sort_counts {
    uint32_t pages[HW_GPU_SORT_GROUPS];
    uint32_t placed[HW_GPU_SORT_GROUPS];
};

/* One pass of a counting sort of pairs of page numbers, by the group of the remote one. */
struct hw_gpu_sort_args {
    const uint32_t *in; /* `count` local numbers, and then the remote ones */
    uint32_t *out;      /* likewise */
    struct hw_gpu_sort_counts *counts;
    uint64_t stride; /* of the remote pages */
    uint32_t count;
    uint32_t places; /* 0 in the first pass, which only counts */
};

enum hw_gpu_counter_op { HW_GPU_COUNTER_READ, HW_GPU_COUNTER_SET, HW_GPU_COUNTER_ADD };

struct hw_gpu_counter_args {
    uint64_t counter;
    uint64_t operand; /* for a read, the address that gets the value */
    uint32_t op;
};

/* Returns the group of a remote page. Groups that span less than 4 MiB make the copy no faster. */
HW_GPU_INLINE uint32_t hw_gpu_sort_group(const struct hw_gpu_sort_args *args, uint32_t page)
{
    return (uint32_t)(page * args->stride >> 22) % HW_GPU_SORT_GROUPS;
}

/* Returns the most bytes that one row of the copy has. */
HW_GPU_INLINE uint32_t hw_gpu_row_bytes(const struct hw_gpu_copy *copy)
{
    return (uint32_t)HW_GPU_THREAD_BYTES << copy->group_shift;
}

/*
 * Returns the index of the entry that holds a row. Each entry has at least one row, which bounds
 * the binary search from both sides.
 */
HW_GPU_INLINE uint32_t hw_gpu_find_entry(const struct hw_gpu_copy *copy,
                                         const struct hw_gpu_entry *entries, uint32_t row)
{
    uint32_t extra = copy->row_count - copy->entry_count;
    uint32_t low = row > extra ? row - extra : 0;
    uint32_t high = row < copy->entry_count ? row : copy->entry_count - 1;

    while (low < high) {
        uint32_t middle = high - (high - low) / 2;

        if (entries[middle].first_row <= copy->first_row + row)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

/* Returns the addresses and the length of a row of a list. */
HW_GPU_INLINE struct hw_gpu_row hw_gpu_list_row(const struct hw_gpu_copy *copy,
                                                const struct hw_gpu_entry *entries, uint32_t row)
{
    uint32_t index =
        copy->block_rows ? row / copy->block_rows : hw_gpu_find_entry(copy, entries, row);
    struct hw_gpu_entry entry = entries[index];
    uint32_t most = hw_gpu_row_bytes(copy);
    uint32_t offset = (copy->first_row + row - entry.first_row) * most;
    uint32_t left = entry.length - offset;
    struct hw_gpu_row out = {entry.to + offset, entry.from + offset, left < most ? left : most};

    return out;
}

/*
 * Adds a block's offset within its page to `out`. Returns how many pages after the first that page
 * is.
 */
HW_GPU_INLINE uint32_t hw_gpu_enter_page(const struct hw_gpu_dims *dims, uint32_t block,
                                         struct hw_gpu_row *out)
{
    uint32_t rest = dims->first + block;

    for (uint32_t d = 0; d < HW_GPU_DIMS && d < dims->dim_count; d++) {
        uint32_t outer = (uint32_t)((unsigned __int128)dims->inverses[d] * rest >> 64);
        uint32_t index = rest - outer * dims->counts[d];

        rest = outer;
        out->to += index * dims->to_strides[d];
        out->from += index * dims->from_strides[d];
    }
    return rest;
}

/*
 * Returns the addresses and the length of a row of a paged copy, whose page arrays are `to` and
 * `from`.
 */
HW_GPU_INLINE struct hw_gpu_row hw_gpu_paged_row(const struct hw_gpu_copy *copy,
                                                 const struct hw_gpu_entry *entries,
                                                 const uint32_t *to, const uint32_t *from,
                                                 uint32_t row)
{
    const struct hw_gpu_pages *pages = &copy->pages;
    uint32_t block = row / copy->block_rows;
    struct hw_gpu_row out = {0, 0, 0};
    uint32_t position = pages->first + hw_gpu_enter_page(&copy->dims, block, &out);
    uint32_t layer = position / pages->count;
    uint32_t page = position - layer * pages->count;
    uint64_t base = block * pages->block_length;
    uint64_t begin = (uint64_t)(row - block * copy->block_rows) * hw_gpu_row_bytes(copy);
    uint64_t end = begin + hw_gpu_row_bytes(copy);

    if (end > pages->block_length)
        end = pages->block_length;
    if (base + end > pages->end)
        end = pages->end - base;
    if (base + begin < pages->begin)
        begin = pages->begin;
    out.to += entries[layer].to + to[page] * pages->to_stride + begin;
    out.from += entries[layer].from + from[page] * pages->from_stride + begin;
    out.length = begin < end ? (uint32_t)(end - begin) : 0;
    return out;
}

/* Returns a row of a list or a paged copy. `row` is below `row_count`. */
HW_GPU_INLINE struct hw_gpu_row hw_gpu_row_at(const struct hw_gpu_copy *copy, uint32_t row)
{
    const struct hw_gpu_entry *entries = copy->entries ? copy->entries : copy->few;

    return copy->pages.to ? hw_gpu_paged_row(copy, entries, copy->pages.to, copy->pages.from, row)
                          : hw_gpu_list_row(copy, entries, row);
}

/* Returns a row of a paged copy whose description is in the kernel's arguments. */
HW_GPU_INLINE struct hw_gpu_row hw_gpu_short_row_at(const struct hw_gpu_short_copy *args,
                                                    uint32_t row)
{
    const uint32_t *to = (const uint32_t *)(args->description + args->copy.entry_count);

    return hw_gpu_paged_row(&args->copy, args->description, to, to + args->copy.pages.count, row);
}

/* Returns which of its layer's pages holds a vector. */
HW_GPU_INLINE uint32_t hw_gpu_page_of(const struct hw_gpu_tiles *tiles, uint32_t vector)
{
    return (uint32_t)((unsigned __int128)tiles->inverse * vector >> 64);
}

/* Returns a vector's addresses, given its layer's bases and its page's numbers. */
HW_GPU_INLINE struct hw_gpu_row hw_gpu_vector(const struct hw_gpu_tiles *tiles, uint32_t vector,
                                              uint64_t to_base, uint32_t to_page,
                                              uint64_t from_base, uint32_t from_page)
{
    uint64_t offset =
        (uint64_t)(vector - hw_gpu_page_of(tiles, vector) * tiles->page_vectors) * HW_GPU_VECTOR;
    struct hw_gpu_row out = {to_base + to_page * tiles->to_stride + offset,
                             from_base + from_page * tiles->from_stride + offset, HW_GPU_VECTOR};

    return out;
}

/* Returns a vector of a copy by tiles. `vector` is below `layer_vectors`. */
HW_GPU_INLINE struct hw_gpu_row hw_gpu_vector_at(const struct hw_gpu_copy *copy, uint32_t layer,
                                                 uint32_t vector)
{
    const struct hw_gpu_entry *bases = (copy->entries ? copy->entries : copy->few) + layer;
    uint32_t page = hw_gpu_page_of(&copy->tiles, vector);

    return hw_gpu_vector(&copy->tiles, vector, bases->to, copy->pages.to[page], bases->from,
                         copy->pages.from[page]);
}

/* Returns a vector of a copy by tiles whose description is in the kernel's arguments. */
HW_GPU_INLINE struct hw_gpu_row hw_gpu_short_vector_at(const struct hw_gpu_short_tiles *args,
                                                       uint32_t layer, uint32_t vector)
{
    uint32_t page = hw_gpu_page_of(&args->tiles, vector);
    uint32_t word = 4 * args->layers + (args->narrow ? page : 2 * page);
    uint32_t first = args->pages[word];

    return hw_gpu_vector(&args->tiles, vector, args->bases[2 * layer],
                         args->narrow ? first & UINT16_MAX : first, args->bases[2 * layer + 1],
                         args->narrow ? first >> 16 : args->pages[word + 1]);
}

#endif
