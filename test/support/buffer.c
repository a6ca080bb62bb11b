/* Allocates, fills and checks the cases' buffers. */
#include "test/support/internal.h"

#include <sys/mman.h>

/* GPU memory is filled and checked in pieces of this size. */
#define PIECE (4 * MIB)
/* Instrumenting each byte of a fill would make up most of a run under ThreadSanitizer. */
#define UNINSTRUMENTED __attribute__((no_sanitize("thread", "address", "undefined")))

/*
 * What orders a check after a transfer is often another process, which ThreadSanitizer cannot see.
 * So the harness hides its own accesses to buffers from it; the library's stay visible.
 */
void AnnotateIgnoreWritesBegin(const char *file, int line) __attribute__((weak));
void AnnotateIgnoreWritesEnd(const char *file, int line) __attribute__((weak));

static void hide_accesses(bool hide)
{
    if (AnnotateIgnoreWritesBegin)
        (hide ? AnnotateIgnoreWritesBegin : AnnotateIgnoreWritesEnd)(__FILE__, __LINE__);
}

static void free_buf(void *buf)
{
    t_buf_free(buf);
}

struct t_buf *t_buf(enum t_memory kind, size_t size, uint64_t seed)
{
    struct t_buf *buf = t_alloc(sizeof(*buf));
    void *memory = NULL;

    if (kind == T_SHARED) {
        CHECK_OK(haul->mem_alloc(size, -1, &memory));
    } else if (kind == T_HOST) {
        memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(memory != MAP_FAILED);
    }
    *buf = (struct t_buf){kind, kind == T_CUDA ? t_cuda_alloc(size) : (uintptr_t)memory, size};
    if (seed || kind == T_CUDA)
        t_fill(buf, seed);
    return t_defer(free_buf, buf);
}

void t_buf_free(struct t_buf *buf)
{
    if (!buf->address)
        return;
    if (buf->kind == T_CUDA)
        t_cuda_free(buf->address);
    else if (buf->kind == T_SHARED)
        CHECK_OK(haul->mem_free(t_at(buf, 0)));
    else
        CHECK(!munmap(t_at(buf, 0), buf->size));
    buf->address = 0;
}

void *t_at(const struct t_buf *buf, size_t offset)
{
    return (void *)(uintptr_t)(buf->address + offset);
}

static void check_range(const struct t_buf *buf, size_t offset, size_t length)
{
    if (offset > buf->size || length > buf->size - offset)
        t_fail("%zu bytes at %zu are outside a buffer of %zu", length, offset, buf->size);
}

void t_read(const struct t_buf *buf, size_t offset, void *data, size_t length)
{
    check_range(buf, offset, length);
    hide_accesses(true);
    if (buf->kind == T_CUDA)
        t_cuda_read(buf->address + offset, data, length);
    else
        memcpy(data, t_at(buf, offset), length);
    hide_accesses(false);
}

void t_write(struct t_buf *buf, size_t offset, const void *data, size_t length)
{
    check_range(buf, offset, length);
    hide_accesses(true);
    if (buf->kind == T_CUDA)
        t_cuda_write(buf->address + offset, data, length);
    else
        memcpy(t_at(buf, offset), data, length);
    hide_accesses(false);
}

/* The finalizer of SplitMix64. */
UNINSTRUMENTED static inline uint64_t mix(uint64_t x)
{
    x = (x ^ (x >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ (x >> 27)) * UINT64_C(0x94d049bb133111eb);
    return x ^ (x >> 31);
}

uint64_t t_random(uint64_t *state)
{
    return mix(*state += UINT64_C(0x9e3779b97f4a7c15));
}

uint32_t *t_shuffled(size_t count, uint64_t *random)
{
    uint32_t *order = t_alloc(count * sizeof(*order));

    for (size_t i = 0; i < count; i++) {
        size_t j = t_random(random) % (i + 1);

        order[i] = order[j];
        order[j] = (uint32_t)i;
    }
    return order;
}

UNINSTRUMENTED void t_pattern(void *data, size_t length, uint64_t seed, uint64_t position)
{
    typedef uint64_t __attribute__((aligned(1), may_alias)) loose_u64;
    uint64_t base = mix(seed);
    unsigned char *out = data;

    if (!seed) {
        hide_accesses(true);
        memset(data, 0, length);
        hide_accesses(false);
        return;
    }
    while (length) {
        uint64_t word = mix(base + position / 8);
        size_t step = position % 8 || length < 8 ? 1 : 8;

        if (step == 8)
            *(loose_u64 *)out = word;
        else
            *out = ((const unsigned char *)&word)[position % 8];
        out += step;
        position += step;
        length -= step;
    }
}

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* ThreadSanitizer takes allocating and freeing for a write to each byte. */
static unsigned char *scratch(size_t length)
{
    hide_accesses(true);
    unsigned char *memory = calloc(1, least(length, PIECE) + 1);

    hide_accesses(false);
    if (!memory)
        FAIL("out of memory");
    return memory;
}

static void free_scratch(unsigned char *memory)
{
    hide_accesses(true);
    free(memory);
    hide_accesses(false);
}

void t_fill(struct t_buf *buf, uint64_t seed)
{
    unsigned char *piece;

    if (buf->kind != T_CUDA) {
        t_pattern(t_at(buf, 0), buf->size, seed, 0);
        return;
    }
    piece = scratch(buf->size);
    for (size_t done = 0; done < buf->size; done += PIECE) {
        t_pattern(piece, least(buf->size - done, PIECE), seed, done);
        t_write(buf, done, piece, least(buf->size - done, PIECE));
    }
    free_scratch(piece);
}

static void compare(const struct t_buf *buf, size_t offset, const unsigned char *got,
                    const unsigned char *want, size_t length)
{
    size_t first = 0, last = 0, wrong = 0;

    hide_accesses(true);
    if (!memcmp(got, want, length)) {
        hide_accesses(false);
        return;
    }
    for (size_t i = 0; i < length; i++) {
        if (got[i] == want[i])
            continue;
        first = wrong++ ? first : i;
        last = i;
    }
    if (!wrong)
        t_fail("%s memory from offset %zu changed while it was checked", t_memory_name(buf->kind),
               offset);
    t_fail("%zu bytes of %s memory are wrong, from offset %zu (%#x, not %#x) to %zu", wrong,
           t_memory_name(buf->kind), offset + first, got[first], want[first], offset + last);
}

void t_check_same(const struct t_buf *buf, size_t offset, const void *want, size_t length)
{
    unsigned char *piece;

    check_range(buf, offset, length);
    if (buf->kind != T_CUDA) {
        compare(buf, offset, t_at(buf, offset), want, length);
        return;
    }
    piece = scratch(length);
    for (size_t done = 0; done < length; done += PIECE) {
        size_t step = least(length - done, PIECE);

        t_read(buf, offset + done, piece, step);
        compare(buf, offset + done, piece, (const unsigned char *)want + done, step);
    }
    free_scratch(piece);
}

/* From the end, which a transfer that is wrongly still running is least likely to have reached. */
void t_check_bytes(const struct t_buf *buf, size_t offset, size_t length, uint64_t seed,
                   uint64_t position)
{
    size_t most = buf->kind == T_CUDA ? PIECE : 64 * KIB;
    unsigned char *want = scratch(least(length, most));

    while (length) {
        size_t step = least(length, most);

        length -= step;
        t_pattern(want, step, seed, position + length);
        t_check_same(buf, offset + length, want, step);
    }
    free_scratch(want);
}
