/* hw_copy() and hw_copy_strided() against memcpy(), over sizes, alignments and modes. */
#include <sys/mman.h>

#include "plugin/base/copy_strided.h"
#include "plugin/base/util.h"
#include "test/support/support.h"

#define SPAN (256 * KIB)
#define MARGIN 192
#define RUN_ROOM (32 * KIB)

enum way { PORTABLE, CACHED, STREAMING, WAYS };

const bool t_loads_library_itself = true;

static void copy(enum way way, const struct hw_piece *pieces, size_t count)
{
    if (way == PORTABLE)
        hw_copy_portable(pieces, count);
    else
        hw_copy(pieces, count, way == CACHED ? HW_COPY_CACHED : HW_COPY_STREAMING);
}

static void unfence(void *span)
{
    munmap((char *)span - SPAN, 3 * SPAN);
}

/* SPAN bytes of a pattern, with memory on both sides that no access survives. */
static uint8_t *fenced(uint64_t seed)
{
    uint8_t *all = mmap(NULL, 3 * SPAN, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(all != MAP_FAILED);
    CHECK(!mprotect(all + SPAN, SPAN, PROT_READ | PROT_WRITE));
    t_pattern(all + SPAN, SPAN, seed, 0);
    return t_defer(unfence, all + SPAN);
}

/* `to` is zero from MARGIN before to MARGIN after the piece, and is left so. */
static void check_piece(enum way way, uint8_t *to, const uint8_t *from, size_t length)
{
    static const uint8_t zeros[MARGIN];

    copy(way, &(struct hw_piece){(uintptr_t)to, (uintptr_t)from, length}, 1);
    CHECK_THAT(!memcmp(to, from, length) && !memcmp(to - MARGIN, zeros, MARGIN) &&
                   !memcmp(to + length, zeros, MARGIN),
               "way %d miscopies %zu bytes from %p to %p", way, length, (void *)from, (void *)to);
    memset(to, 0, length);
}

T_CASE(every_size_and_alignment)
{
    static const size_t large[] = {1024, 2048, 4096, 8192, 16384, 24576, 32768 + 12288};
    uint8_t *from = fenced(1);
    uint8_t *to = fenced(0) + 256;

    for (enum way way = 0; way < WAYS; way++) {
        for (size_t shift = 0; shift < 64; shift++) {
            for (size_t length = 0; length <= 330; length++)
                check_piece(way, to + shift, from + (shift * 7 + length) % 64, length);
            for (size_t i = 0; i < T_COUNT(large); i++)
                for (size_t length = large[i] - 65; length <= large[i] + 65; length += 13)
                    check_piece(way, to + shift, from + shift * 5 % 64, length);
        }
    }
}

T_CASE(nothing_outside_a_piece_is_read)
{
    uint8_t *from = fenced(1);
    uint8_t *to = fenced(0) + 256;

    for (enum way way = 0; way < WAYS; way++) {
        for (size_t length = 1; length < SPAN / 2; length += length / 8 + 1) {
            check_piece(way, to + length % 64, from, length);
            check_piece(way, to + length % 64, from + SPAN - length, length);
        }
    }
}

T_CASE(random_lists)
{
    uint8_t *from = fenced(1);
    uint8_t *to = fenced(2);
    uint8_t *model = fenced(2);
    uint64_t state = t_config.seed;
    struct hw_piece pieces[100];

    for (unsigned round = 0; round < 600; round++) {
        size_t count = t_random(&state) % T_COUNT(pieces);
        uint64_t mask = round & 1 ? ~UINT64_C(63) : ~UINT64_C(0);

        for (size_t i = 0; i < count; i++) {
            uint64_t length = t_random(&state) % (UINT64_C(2) << t_random(&state) % 15) & mask;
            uint64_t source = t_random(&state) % (SPAN - length);
            uint64_t place = t_random(&state) % (SPAN - length) & mask;

            pieces[i] = (struct hw_piece){(uintptr_t)to + place, (uintptr_t)from + source, length};
            memcpy(model + place, from + source, length);
        }
        copy(round % WAYS, pieces, count);
        CHECK_THAT(!memcmp(to, model, SPAN), "round %u differs from memcpy()", round);
    }
}

/* Returns a run whose rows go to the first RUN_ROOM bytes. Some come from the very end of SPAN. */
static struct hw_strided random_run(uint64_t *state, uint64_t length, uint64_t mask)
{
    struct hw_strided run = {.first.length = length, .from_step = t_random(state) % 4096};

    run.to_step = length + (t_random(state) % 2 * (t_random(state) % 2048) & mask);
    run.count = hw_min(1 + t_random(state) % 40, RUN_ROOM / run.to_step);
    run.first.to = t_random(state) % (RUN_ROOM - run.count * run.to_step + 1) & mask;
    run.first.from =
        hw_min(t_random(state) % SPAN, SPAN - (run.count - 1) * run.from_step - length);
    return run;
}

T_CASE(random_runs_of_rows)
{
    uint8_t *from = fenced(1);
    uint8_t *to = fenced(2);
    uint8_t *model = fenced(2);
    uint64_t state = t_config.seed;
    struct hw_strided runs[SPAN / RUN_ROOM];

    for (unsigned round = 0; round < 3000; round++) {
        size_t count = t_random(&state) % (T_COUNT(runs) + 1);
        uint64_t mask = round & 2 ? ~UINT64_C(63) : ~UINT64_C(0);

        for (struct hw_strided *run = runs; run < runs + count; run++) {
            uint64_t length = t_random(&state) % (6144u >> t_random(&state) % 8) & mask;

            *run = random_run(&state, hw_max(length, 1), mask);
            run->first.to += (size_t)(run - runs) * RUN_ROOM;
            for (uint64_t i = 0; i < run->count; i++)
                memcpy(model + run->first.to + i * run->to_step,
                       from + run->first.from + i * run->from_step, run->first.length);
            run->first.to += (uintptr_t)to;
            run->first.from += (uintptr_t)from;
        }
        hw_copy_strided(runs, count, round & 1 ? HW_COPY_STREAMING : HW_COPY_CACHED);
        CHECK_THAT(!memcmp(to, model, SPAN), "round %u differs from memcpy()", round);
    }
}
