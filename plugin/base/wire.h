/* Bounds-checked little-endian encoding. After an overrun `bad` is set, and reads give zeros. */
#ifndef HW_WIRE_H
#define HW_WIRE_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(void *) == 8,
               "Haulway needs a 64-bit little-endian machine");

/* With NULL `data` a writer only counts. */
struct hw_writer {
    uint8_t *data;
    size_t size;
    size_t used;
    bool bad;
};

struct hw_reader {
    const uint8_t *data;
    size_t left;
    bool bad;
};

/* Returns a writer that fills the `size` bytes at `data`. */
static inline struct hw_writer hw_writer_on(void *data, size_t size)
{
    return (struct hw_writer){.data = data, .size = size};
}

/* Returns a reader of the `length` bytes at `data`. */
static inline struct hw_reader hw_reader_on(const void *data, size_t length)
{
    return (struct hw_reader){.data = data, .left = length};
}

/* Appends bytes. If they do not fit it sets `bad`, but still counts them in `used`. */
static inline void hw_put(struct hw_writer *out, const void *data, size_t length)
{
    if (out->bad || length > out->size - out->used)
        out->bad = true;
    else if (out->data && length)
        memcpy(out->data + out->used, data, length);
    out->used += length;
}

/* Appends the low `width` bytes of `value`. */
static inline void hw_put_int(struct hw_writer *out, uint64_t value, size_t width)
{
    hw_put(out, &value, width);
}

/* Appends a length byte, and then up to 255 bytes of the text. */
static inline void hw_put_text(struct hw_writer *out, const char *text)
{
    size_t whole = strlen(text);
    size_t length = whole < 255 ? whole : 255;

    hw_put_int(out, length, 1);
    hw_put(out, text, length);
}

/* Consumes the next `length` bytes and returns them in place, or NULL if there are too few. */
static inline const void *hw_take(struct hw_reader *in, size_t length)
{
    const uint8_t *data = in->data;

    if (in->bad || length > in->left) {
        in->bad = true;
        return NULL;
    }
    if (length)
        in->data += length;
    in->left -= length;
    return data;
}

/* Copies the next `length` bytes to `out`, or zeros if there are too few. */
static inline void hw_get(struct hw_reader *in, void *out, size_t length)
{
    const void *data = hw_take(in, length);

    if (data)
        memcpy(out, data, length);
    else
        memset(out, 0, length);
}

/* Reads and returns an unsigned number of `width` bytes. */
static inline uint64_t hw_get_int(struct hw_reader *in, size_t width)
{
    uint64_t value = 0;

    hw_get(in, &value, width);
    return value;
}

/*
 * Reads what hw_put_text() wrote, and ends it with a zero byte. Returns the stored length, since
 * the text may hold zero bytes too.
 */
static inline size_t hw_get_text(struct hw_reader *in, char out[256])
{
    size_t length = hw_get_int(in, 1);

    hw_get(in, out, length);
    out[length] = 0;
    return length;
}

#endif
