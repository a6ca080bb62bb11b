/* The arguments of the kernels in kernels.cu, which says what each makes of them. */
#ifndef T_TEAM_KERNELS_H
#define T_TEAM_KERNELS_H

#include <haulway_device.cuh>

#define KERNEL_NAMES                                                                               \
    {                                                                                              \
        "thread_puts", "warp_puts", "block_puts", "bad_calls", "put_until_failure", "await",       \
            "rally", "put_and_flush", "flood", "compute", "copy_layer"                             \
    }
#define MAX_SAMPLES 2048

/* In pinned memory. */
struct outcome {
    int32_t status; /* a failure, if there was one */
    uint32_t begun;
    uint64_t wrong;
    int64_t samples[MAX_SAMPLES];
};

struct job {
    struct haul_device_team team;
    struct haul_device_team other; /* for a kernel that plays both sides */
    struct outcome *outcome;
    uint64_t ours;    /* the address of the team's first local span */
    uint64_t theirs;  /* and of the other's */
    uint64_t counter; /* an offset in either side's span */
    uint64_t length;
    uint64_t count;
    uint32_t flags;
    uint32_t side;
};

/* The puts of *_puts: the nth lies in the nth span of `stride` bytes, with every alignment. */
#define PUT_TO(n, stride) ((n) * (stride) + ((n) % 3 ? (n) % 19 : 0))
#define PUT_FROM(n, stride) ((n) * (stride) + ((n) % 3 ? (n) % 17 : 16))
#define PUT_LENGTH(n, stride) ((n)*2654435761u % ((stride)-32))

#endif
