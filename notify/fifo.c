/* Grows and frees a queue of bytes. */
#include "notify/fifo.h"

#include <stdlib.h>
#include <string.h>

#include "plugin/base/util.h"

uint8_t *nt_fifo_room(struct nt_fifo *fifo, size_t length)
{
    size_t used = nt_fifo_length(fifo);

    if (length <= fifo->capacity - fifo->tail)
        return fifo->data + fifo->tail;
    if (fifo->head) {
        memmove(fifo->data, fifo->data + fifo->head, used);
        fifo->head = 0;
        fifo->tail = used;
    }
    /* Keep as much free as is queued, so that moving the bytes takes amortised constant time. */
    if (2 * used + length > fifo->capacity) {
        size_t capacity = hw_round_up(2 * used + length, 4 * HW_KIB);
        uint8_t *data = realloc(fifo->data, capacity);

        if (!data)
            return NULL;
        fifo->data = data;
        fifo->capacity = capacity;
    }
    return fifo->data + fifo->tail;
}

void nt_fifo_trim(struct nt_fifo *fifo)
{
    if (!nt_fifo_length(fifo))
        nt_fifo_free(fifo);
}

void nt_fifo_free(struct nt_fifo *fifo)
{
    free(fifo->data);
    *fifo = (struct nt_fifo){0};
}
