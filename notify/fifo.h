/* A growing queue of bytes, contiguous in memory. */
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

static inline size_t nt_fifo_length(const struct nt_fifo *fifo)
{
    return fifo->tail - fifo->head;
}

static inline uint8_t *nt_fifo_front(const struct nt_fifo *fifo)
{
    return fifo->data ? fifo->data + fifo->head : NULL;
}

static inline void nt_fifo_drop(struct nt_fifo *fifo, size_t length)
{
    fifo->head += length;
    if (fifo->head == fifo->tail)
        fifo->head = fifo->tail = 0;
}

/* Room for `length` (> 0) more bytes, which the caller adds to `tail`. NULL without memory. */
uint8_t *nt_fifo_room(struct nt_fifo *fifo, size_t length);
/* Gives the memory of an empty queue back. */
void nt_fifo_trim(struct nt_fifo *fifo);
void nt_fifo_free(struct nt_fifo *fifo);

#endif
