/*
 * A stand-in for libcuda with one GPU, so that the logic around CUDA runs without one. It proves
 * nothing about a real driver. As there, streams run in the background, the CPU cannot touch GPU
 * memory, and a free waits for all streams while it keeps other threads out of the driver.
 */
#ifndef SIM_H
#define SIM_H

#pragma GCC visibility push(default)
#include <cuda.h>

/* Since the last call: the most thread blocks in one launch of the copy kernel. */
unsigned sim_widest_launch(void);
/* Since the last call. */
unsigned sim_copy_launches(void);
#pragma GCC visibility pop

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Takes the driver's lock until the end of the block. */
#define SIM_LOCKED() __attribute__((cleanup(sim_unlock), unused)) int sim_guard = sim_lock()
/* The same, for a call that needs a current context. */
#define SIM_IN_CONTEXT()                                                                           \
    SIM_LOCKED();                                                                                  \
    if (!sim_context())                                                                            \
    return CUDA_ERROR_INVALID_CONTEXT

int sim_lock(void);
void sim_unlock(const int *guard);
bool sim_started(void);
CUcontext sim_context(void);
CUcontext sim_primary(void);

/* Where the simulated GPU finds an address. */
void *sim_reach(uint64_t address);
/* Waits for all streams. */
void sim_drain(void);

#endif
