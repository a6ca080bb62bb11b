/* A plane's code, and how it is chosen. */
#ifndef TCP_CODER_CODE_H
#define TCP_CODER_CODE_H

#include "tcp_backend/coder/loops.h"

#define CODER_MAX_LEVELS 4

/* A byte takes a code in each level until one knows it. After the last level it is stored whole. */
struct coder_code {
    unsigned level_count; /* 0: the plane is stored as it is */
    unsigned low_bits;    /* of each byte, which are stored as they are; to CODER_MAX_WIDTH */
    struct coder_level levels[CODER_MAX_LEVELS];
};

/* Chooses a code for the `count` bytes of a plane from a sample of them. */
void hw_coder_choose(const uint8_t *plane, size_t count, struct coder_code *code);

#endif
