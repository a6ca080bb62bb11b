/* Fetches a paged transfer's page numbers, also from GPU memory, and scans them in one pass. */
#include "plugin/core/initiator/page_numbers.h"

#include <sched.h>
#include <string.h>

#include "plugin/base/error.h"
#include "plugin/gpu/gpu.h"

struct fetch {
    struct hw_gpu_pack_op op;
    uint64_t from; /* 0 once the one piece has been given */
};

static size_t next_piece(struct hw_gpu_pack_op *op, struct hw_piece *pieces, size_t most)
{
    struct fetch *fetch = HW_CONTAINER(op, struct fetch, op);

    if (!fetch->from || !most)
        return 0;
    pieces[0] = (struct hw_piece){op->buffer, fetch->from, op->bytes};
    fetch->from = 0;
    return 1;
}

static int fetch_from_gpu(int device, void *out, uint64_t from, uint64_t bytes)
{
    struct hw_gpu_packer *packer;
    void *pinned;
    int status = hw_gpu_packer_get(device, bytes, &packer, &pinned);

    if (status)
        return status;

    struct fetch fetch = {{.next = next_piece,
                           .count = 1,
                           .buffer = (uintptr_t)pinned,
                           .bytes = bytes,
                           .gather = true,
                           .sm_budget = 1},
                          from};

    status = hw_gpu_packer_start(packer, &fetch.op);
    if (!status)
        while ((status = hw_gpu_packer_poll(packer)) == HAUL_PENDING)
            sched_yield();
    if (!status)
        memcpy(out, pinned, bytes);
    hw_gpu_packer_put(packer);
    return status;
}

/* Leaves numbers that are in host memory where they are. Others go to `out`, as does `*pages`. */
static int bring_to_host(const uint32_t **pages, uint32_t *out, uint64_t count)
{
    uint64_t bytes = count * sizeof(*out);
    struct hw_gpu_location location = {.device = -1};
    int status = *pages ? hw_gpu_locate((uintptr_t)*pages, bytes, &location) : HAUL_OK;

    if (!status && location.device >= 0)
        status = fetch_from_gpu(location.device, out, (uintptr_t)*pages, bytes);
    for (uint32_t i = 0; !*pages && i < count; i++)
        out[i] = i;
    if (!*pages || location.device >= 0)
        *pages = out;
    return status ? hw_fail(status, "its page numbers: %s", hw_error()) : HAUL_OK;
}

/*
 * A GPU copies thousands of small pages in the time that a CPU takes to look at their numbers one
 * by one, so the scan is written for the compiler to vectorise. At -O2, GCC does that only to a
 * loop whose length it knows to be a multiple of the vector's.
 */
#define GROUP UINT64_C(16)
#define INLINE static inline __attribute__((always_inline))

INLINE uint32_t lower(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

INLINE uint32_t higher(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

/* Adds the `count` pages after the first. */
INLINE struct hw_page_stats extend(struct hw_page_stats so_far, const uint32_t *local,
                                   const uint32_t *remote, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++) {
        uint32_t ours = local[i + 1];
        uint32_t theirs = remote[i + 1];

        so_far.lowest[0] = lower(so_far.lowest[0], ours);
        so_far.highest[0] = higher(so_far.highest[0], ours);
        so_far.lowest[1] = lower(so_far.lowest[1], theirs);
        so_far.highest[1] = higher(so_far.highest[1], theirs);
        so_far.joins +=
            (ours - local[i] == 1) & (theirs - remote[i] == 1) & (ours != 0) & (theirs != 0);
    }
    return so_far;
}

INLINE struct hw_page_stats stats_of(const uint32_t *local, const uint32_t *remote, uint64_t count)
{
    struct hw_page_stats first = {{local[0], remote[0]}, {local[0], remote[0]}, 0};
    uint64_t whole = (count - 1) & ~(GROUP - 1);

    return extend(extend(first, local, remote, whole), local + whole, remote + whole,
                  count - 1 - whole);
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static struct hw_page_stats
scan_avx2(const uint32_t *local, const uint32_t *remote, uint64_t count)
{
    return stats_of(local, remote, count);
}
#endif

static struct hw_page_stats scan(const uint32_t *local, const uint32_t *remote, uint64_t count)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        return scan_avx2(local, remote, count);
#endif
    return stats_of(local, remote, count);
}

#define PIECE (HW_PARALLEL_PIECE / (2 * sizeof(uint32_t)))

struct taking {
    const uint32_t *from[2];
    uint32_t *to[2];
    uint64_t count;
    struct hw_page_stats *stats; /* so far; pieces change it atomically */
};

static void settle(uint32_t *bound, uint32_t value, bool is_lowest)
{
    uint32_t seen = __atomic_load_n(bound, __ATOMIC_RELAXED);

    while (is_lowest ? value < seen : value > seen)
        if (__atomic_compare_exchange_n(bound, &seen, value, true, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED))
            return;
}

static bool follows(const uint32_t *pages, uint64_t i)
{
    return i && pages[i] && pages[i] - pages[i - 1] == 1;
}

/* It scans the copy, which is in the CPU's cache, and which the program cannot change. */
static void take_piece(void *arg, uint32_t piece)
{
    const struct taking *taking = arg;
    uint64_t first = piece * PIECE;
    uint64_t count = hw_min(PIECE, taking->count - first);

    for (int side = 0; side < 2; side++)
        if (taking->to[side] != taking->from[side])
            memcpy(taking->to[side] + first, taking->from[side] + first, count * sizeof(uint32_t));

    struct hw_page_stats found = scan(taking->to[0] + first, taking->to[1] + first, count);

    found.joins += follows(taking->from[0], first) && follows(taking->from[1], first);
    for (int side = 0; side < 2; side++) {
        settle(&taking->stats->lowest[side], found.lowest[side], true);
        settle(&taking->stats->highest[side], found.highest[side], false);
    }
    if (found.joins)
        __atomic_fetch_add(&taking->stats->joins, found.joins, __ATOMIC_RELAXED);
}

int hw_take_pages(struct hw_parallel *threads, uint32_t *out, const uint32_t *const sides[2],
                  uint64_t count, bool on_host, struct hw_page_stats *stats)
{
    struct taking taking = {{sides[0], sides[1]}, {out, out + count}, count, stats};

    for (int side = 0; side < 2 && !on_host; side++) {
        int status = bring_to_host(&taking.from[side], taking.to[side], count);

        if (status)
            return status;
    }
    *stats = (struct hw_page_stats){.lowest = {UINT32_MAX, UINT32_MAX}};
    hw_parallel_run(threads, (uint32_t)((count + PIECE - 1) / PIECE), take_piece, &taking);
    return HAUL_OK;
}
