/* A growing queue of bytes, contiguous in memory. All zeros is an empty one. It has no lock. */
#ifndef NT_FIFO_H
#define NT_FIFO_H

#include <stddef.h>
#include <stdint.h>

struct nt_fifo {
    uint8_t *data;
    size_t head;
    size_t tail;
    size_t capacity;
};

/* Returns the number of queued bytes. */
static inline size_t nt_fifo_length(const struct nt_fifo *fifo)
{
    return fifo->tail - fifo->head;
}

/* Returns the oldest queued byte's address, which is valid until the next nt_fifo_room(). */
static inline uint8_t *nt_fifo_front(const struct nt_fifo *fifo)
{
    return fifo->data ? fifo->data + fifo->head : NULL;
}

/* Removes `length` bytes from the front. The queue must hold that many. */
static inline void nt_fifo_drop(struct nt_fifo *fifo, size_t length)
{
    fifo->head += length;
    if (fifo->head == fifo->tail)
        fifo->head = fifo->tail = 0;
}

/*
 * Makes room for `length` more bytes, at least one, and returns where to write them. The caller
 * then adds what it wrote to `tail`. Returns NULL without memory.
 */
uint8_t *nt_fifo_room(struct nt_fifo *fifo, size_t length);
/* Frees the queue's memory if the queue is empty. */
void nt_fifo_trim(struct nt_fifo *fifo);
/* Discards the queued bytes and frees the memory. The queue can be used again. */
void nt_fifo_free(struct nt_fifo *fifo);

#endif
