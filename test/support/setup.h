/* What a run tests. Each field comes from the variable HAUL_TEST_<NAME>, given with its default. */
#ifndef T_SETUP_H
#define T_SETUP_H

#include <haulway.h>
#include <stdbool.h>

enum t_memory { T_HOST, T_SHARED, T_CUDA };

struct t_config {
    const char *library;      /* LIBRARY: the one beside the program, else the build's */
    const char *engine;       /* ENGINE: PATH's engine, else auto */
    const char *path;         /* PATH: "". One such as local/ring disables its rivals */
    const char *notify;       /* NOTIFY: auto */
    const char *options;      /* OPTIONS: "". More options for every agent: "key=value key=value" */
    const char *devices;      /* DEVICES: "". The initiator's NICs */
    const char *peer_devices; /* PEER_DEVICES: DEVICES. Those of every other process */
    enum t_memory local;      /* LOCAL: host, or shared or cuda. The initiator's memory */
    enum t_memory remote;     /* REMOTE: LOCAL. That of every other process */
    int gpu;                  /* GPU: 0 */
    int peer_gpu;             /* PEER_GPU: GPU */
    unsigned scale;           /* SCALE: 1. Multiplies deadlines, and divides bulk sizes */
    uint64_t seed;            /* SEED: 1 */
};

extern struct t_config t_config;

/* The library's table. main() loads it, unless the program defines t_loads_library_itself. */
extern const struct haul_api *haul;
extern const bool t_loads_library_itself __attribute__((weak));

/* Sets `haul`, and returns the handle from dlopen(). */
void *t_load_library(void);

/* The memory kind of this process's side. */
enum t_memory t_memory(void);
/* Returns the kind's name, as HAUL_TEST_LOCAL spells it. */
const char *t_memory_name(enum t_memory kind);
/* How long to wait for what must happen, in microseconds: 20 s times the scale. */
int64_t t_timeout(void);
/* A bulk size or a repeat count, divided by the scale. Never 0. */
size_t t_scaled(size_t amount);

#endif
