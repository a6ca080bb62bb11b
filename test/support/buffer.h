/* Host, shared or GPU memory, with contents that a seed determines. Each lasts for the case. */
#ifndef T_BUFFER_H
#define T_BUFFER_H

#include "test/support/check.h"
#include "test/support/setup.h"

struct t_buf {
    enum t_memory kind;
    uint64_t address; /* page-aligned in host memory; 0 once it was freed */
    size_t size;
};

/* Filled from `seed`. It must outlive its regions: make it before the agent, or use t_region(). */
struct t_buf *t_buf(enum t_memory kind, size_t size, uint64_t seed);
/* Frees it early. Host memory is unmapped, so that a late access crashes. */
void t_buf_free(struct t_buf *buf);
/* Returns the address of that offset. */
void *t_at(const struct t_buf *buf, size_t offset);
/* Copies bytes out of the buffer, whatever its kind of memory. */
void t_read(const struct t_buf *buf, size_t offset, void *data, size_t length);
/* Copies bytes into the buffer, whatever its kind of memory. */
void t_write(struct t_buf *buf, size_t offset, const void *data, size_t length);

/* Each seed names an endless pattern; that of seed 0 is all zero. This writes a part of it. */
void t_pattern(void *data, size_t length, uint64_t seed, uint64_t position);
/* Makes the whole buffer the start of the pattern. */
void t_fill(struct t_buf *buf, uint64_t seed);

/* The range holds the pattern from `position` on: where it lay in the buffer that it came from. */
#define CHECK_BYTES(buf, offset, length, seed, position)                                           \
    (T_HERE(), t_check_bytes(buf, offset, length, seed, position))
/* The whole buffer is as t_fill() left it. */
#define CHECK_FILLED(buf, seed) CHECK_BYTES(buf, 0, (buf)->size, seed, 0)
/* The range equals host memory. */
#define CHECK_SAME(buf, offset, want, length) (T_HERE(), t_check_same(buf, offset, want, length))

/* Implements CHECK_BYTES(). */
void t_check_bytes(const struct t_buf *buf, size_t offset, size_t length, uint64_t seed,
                   uint64_t position);
/* Implements CHECK_SAME(). */
void t_check_same(const struct t_buf *buf, size_t offset, const void *want, size_t length);

/* The next number of the sequence that `*state` started as the seed of. */
uint64_t t_random(uint64_t *state);
/* Returns a permutation of 0 to count - 1, drawn by t_random(). It lasts until the case ends. */
uint32_t *t_shuffled(size_t count, uint64_t *random);

/* Starts CUDA on this side's GPU. Returns why it cannot, or NULL. */
const char *t_cuda_missing(void);
/* A function of the driver, such as "cuStreamCreate". */
void *t_cuda_symbol(const char *name);
/* Makes the GPU's primary context current. The harness leaves none current. */
void t_cuda_push(void);
/* Undoes t_cuda_push(). */
void t_cuda_pop(void);

/* Returns the address of new memory from cuMemAlloc(). */
uint64_t t_cuda_alloc(size_t size);
/* Frees what t_cuda_alloc() returned. */
void t_cuda_free(uint64_t address);
/* Copies from the GPU to the host. */
void t_cuda_read(uint64_t address, void *data, size_t length);
/* Copies from the host to the GPU, and returns when the bytes are there. */
void t_cuda_write(uint64_t address, const void *data, size_t length);

#endif
