/* The passes over weights in host memory. Threads take runs in turn. */
#include "plugin/base/cpus.h"
#include "plugin/base/sys.h"
#include "plugin/base/util.h"
#include "plugin/weights/cast.h"
#include "plugin/weights/pass.h"
#include "plugin/weights/scan.h"

#define MAX_THREADS 8
#define RUNS_FOR_A_THREAD 256 /* fewer are done before one has started */
#define RUNS_AT_ONCE 16
/* With more changes in a scan, storing all of its words is faster than picking them out. */
#define FEW_CHANGES 16

struct shared {
    const struct hw_pass *pass;
    _Atomic uint64_t next_run;
    _Alignas(HW_CACHE_LINE) uint32_t keys[HW_GROUP + 1];
};

/* One thread's work on one box. */
struct walk {
    const struct shared *shared;
    const struct hw_box *box;
    struct haul_box_result *result;
    bool records;
    uint32_t counts[2]; /* of the tile's small and large changes */
    uint32_t changes[HW_TILE];
};

/* How many words from this one on lie in one row and one group, and side by side in the copy. */
static uint32_t scan_length(const struct hw_box *box, struct hw_word word, uint32_t most)
{
    if (box->dims[0].place_stride != 1)
        return 1;
    return (uint32_t)hw_min(hw_min(most, box->dims[0].count - word.column),
                            HW_GROUP - word.place % HW_GROUP);
}

/* Brings the copy up to date with a scan, whose first word has this number in its tile. */
static void store_changes(struct walk *walk, const struct hw_scan *scan, char *copy, uint32_t first)
{
    const struct hw_box *box = walk->box;
    uint32_t small = walk->counts[0];
    uint32_t large = walk->counts[1];

    if (!walk->records && box->word_size == 2 && scan->change_count > FEW_CHANGES) {
        memcpy(copy, scan->words, scan->count * sizeof(uint16_t));
        return;
    }
    for (uint32_t n = 0; n < scan->change_count; n++) {
        uint32_t i = scan->changed[n];
        char *at = copy + (size_t)i * box->word_size;
        uint32_t change = hw_change(first + i, hw_word_get(box, at), scan->words[i]);
        bool is_large = hw_change_is_large(change);

        walk->changes[is_large ? HW_TILE - 1 - large : small] = change;
        small += !is_large;
        large += is_large;
        hw_word_set(box, at, scan->words[i]);
    }
    walk->counts[0] = small;
    walk->counts[1] = large;
}

/* Gives the tile's changes a record. Once one does not fit, the delta is of no use. */
static void record_changes(struct walk *walk, uint64_t tile)
{
    const struct hw_box *box = walk->box;
    struct hw_record record = {0, walk->counts[0], walk->counts[1]};
    uint32_t size = hw_record_size(record.small, record.large);
    uint64_t offset = hw_directory_size(box) +
                      __atomic_fetch_add(&walk->result->delta_length, size, __ATOMIC_RELAXED);

    walk->records = offset + size <= box->delta_size;
    if (!walk->records)
        return;
    record.offset = size ? (uint32_t)offset : 0;
    ((uint32_t *)hw_pointer(box->delta))[tile] = record.offset;
    for (uint32_t i = 0; i < record.small + record.large; i++)
        hw_record_put(hw_pointer(box->delta), record, walk->changes, i);
}

/* Returns the tile's digest, and updates the copy if the pass has one. */
static uint64_t scan_tile(struct walk *walk, uint64_t tile)
{
    const struct hw_box *box = walk->box;
    uint64_t base = walk->shared->pass->copy;
    uint32_t words = hw_tile_words(box, tile);
    hw_scan_fn run_scan = hw_scan_for(box);
    struct hw_scan scan;
    uint64_t digest = 0;

    scan.box = box;
    walk->counts[0] = walk->counts[1] = 0;
    for (uint32_t first = 0; first < words; first += scan.count) {
        struct hw_word word = hw_box_word(box, tile * HW_TILE + first);
        char *copy = base ? hw_pointer(base + word.place * box->word_size) : NULL;

        scan.tensor = hw_pointer(word.tensor);
        scan.copy = copy;
        scan.keys = walk->shared->keys + word.place % HW_GROUP;
        scan.count = scan_length(box, word, words - first);
        digest += run_scan(&scan) * hw_group_key(word.place);
        if (copy)
            store_changes(walk, &scan, copy, first);
    }
    if (walk->records)
        record_changes(walk, tile);
    return digest;
}

static void apply_tile(const struct hw_box *box, uint64_t tile)
{
    const uint16_t *delta = hw_pointer(box->delta);
    struct hw_record record = hw_record_find(box, delta, tile);
    uint32_t words = hw_tile_words(box, tile);

    for (uint32_t i = 0; i < record.small + record.large; i++) {
        uint32_t change = hw_record_get(delta, record, i);

        if ((uint16_t)change < words) {
            void *at = hw_pointer(hw_box_word(box, tile * HW_TILE + (uint16_t)change).tensor);

            hw_word_set(box, at, hw_word_get(box, at) + (change >> 16));
        }
    }
}

static void clear_tile(const struct hw_box *box, uint64_t tile)
{
    uint32_t words = hw_tile_words(box, tile);

    for (uint64_t first = 0, count; first < words; first += count) {
        struct hw_word word = hw_box_word(box, tile * HW_TILE + first);

        count = box->load ? hw_min(words - first, box->dims[0].count - word.column) : 1;
        memset(hw_pointer(word.tensor), 0, count * box->word_size);
    }
}

static void do_run(struct walk *walk, uint64_t run)
{
    const struct hw_pass *pass = walk->shared->pass;
    uint64_t index = hw_box_of_run(pass->boxes, pass->box_count, run);
    const struct hw_box *box = &pass->boxes[index];
    uint64_t first = (run - box->first_run) * HW_RUN_TILES;
    uint64_t digest = 0;

    walk->box = box;
    walk->result = &pass->results[index];
    walk->records = box->delta && __atomic_load_n(&walk->result->delta_length, __ATOMIC_RELAXED) <=
                                      box->delta_size - hw_directory_size(box);
    for (uint64_t tile = first; tile < hw_min(first + HW_RUN_TILES, hw_box_tiles(box)); tile++) {
        if (pass->op == HAUL_WEIGHTS_APPLY)
            apply_tile(box, tile);
        else if (pass->op == HAUL_WEIGHTS_CLEAR)
            clear_tile(box, tile);
        else
            digest += scan_tile(walk, tile);
    }
    __atomic_fetch_add(&walk->result->digest, digest, __ATOMIC_RELAXED);
}

static void *work(void *arg)
{
    struct shared *shared = arg;
    uint64_t runs = shared->pass->runs;
    struct walk walk;

    walk.shared = shared;
    for (uint64_t first; (first = atomic_fetch_add(&shared->next_run, RUNS_AT_ONCE)) < runs;)
        for (uint64_t run = first; run < hw_min(first + RUNS_AT_ONCE, runs); run++)
            do_run(&walk, run);
    return NULL;
}

void hw_pass_on_cpu(const struct hw_pass *pass)
{
    struct shared shared = {pass};
    pthread_t helpers[MAX_THREADS];
    uint64_t threads = hw_min(pass->runs / RUNS_FOR_A_THREAD, MAX_THREADS);
    size_t started = 0;

    for (uint32_t i = 0; i < HW_GROUP; i++)
        shared.keys[i] = hw_index_key(i);
    if (threads > 1)
        threads = hw_min(threads, hw_cpu_count() / 2);
    while (started + 1 < threads &&
           !hw_thread_start(&helpers[started], "haulway-weights", work, &shared))
        started++;
    work(&shared);
    while (started)
        pthread_join(helpers[--started], NULL);
}
