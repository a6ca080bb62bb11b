/* Loads the stored bytes under format2/. */
#ifndef T_STORED_H
#define T_STORED_H

#include <stddef.h>
#include <stdint.h>

struct stored {
    uint8_t bytes[512];
    size_t length;
};

/* The section "@name" of "<file>.hex". */
struct stored stored(const char *file, const char *name);
/* Checks that the bytes equal those of stored(file, name). */
void check_same_bytes(const void *bytes, size_t length, const char *file, const char *name);

#endif
