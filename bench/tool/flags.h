/* The command line, parsed. */
#ifndef BENCH_FLAGS_H
#define BENCH_FLAGS_H

#include "tools/common/pool.h"
#include "tools/common/tool.h"

#define SWAP_HEADS 8
#define MAX_SHAPES 64
#define MAX_OPTIONS 64
#define MAX_THREADS 256
#define MAX_SHAPE_BYTES (UINT64_C(1) << 40)
#define GROWTH_FACTOR 10
/* An agent takes several descriptors, so many peers are spread over several processes. */
#define PEERS_PER_TARGET 500

enum mode {
    MODE_TRANSFER,
    MODE_SIGNAL,
    MODE_PREPARE,
    MODE_NOTIFY_RATE,
    MODE_NOTIFY_LATENCY,
    MODE_SCALE,
    MODE_GROWTH,
    MODE_PRIORITY,
    MODE_LEASE,
    MODE_COUNT
};

/* The cases of MODE_GROWTH. From CASE_FIND_PEER on, --peers gives their size. */
enum growth_case {
    CASE_FIRST_POST,
    CASE_TRANSFER_EACH,
    CASE_REGISTER_NAMED,
    CASE_DEREGISTER,
    CASE_WITHDRAW,
    CASE_PREPARE_INSIDE,
    CASE_BUSY_LEASES,
    CASE_FIND_PEER,
    CASE_PAST_PEERS,
    CASE_PEER_ROUNDS,
    CASE_COUNT
};

enum wait { WAIT_AUTO, WAIT_POLL, WAIT_SLEEP };

struct shape {
    uint64_t blocks;
    uint64_t bytes;
};

struct flags {
    enum mode mode;
    enum wait wait;
    uint32_t op;
    uint32_t xfer_flags;
    uint32_t sm_budget;
    enum memory memory, peer_memory;
    int gpu, peer_gpu;
    const char *engine, *device, *peer_device; /* "" where not given */
    const char *listen, *connect;
    struct shape shapes[MAX_SHAPES];
    size_t shape_count;
    struct haul_option options[MAX_OPTIONS];
    size_t option_count;
    double seconds;
    uint64_t rounds; /* 0: as many as fit in `seconds` */
    size_t threads;
    uint64_t peers;
    uint32_t cases; /* a bit for each enum growth_case that was asked for; 0: all */
    uint64_t swap;  /* the length of a row, or 0; see swap.h */
    bool paged, json, no_baseline;
};

extern struct flags flags;
extern const char *const mode_names[], *const memory_names[], *const case_names[];

/* Exits after --help, --version or a mistake. */
void flags_parse(int argc, char **argv);
/* Prints the text of --help. */
void print_usage(void);

#endif
