/*
 * A stand-in for libcuda, so that the logic around CUDA runs without a GPU. It proves
 * nothing about a real driver. As there, streams run in the background, the CPU cannot touch GPU
 * memory, and a free waits for all streams while it keeps other threads out of the driver. There
 * are 8 hardware queues, and a module whose text names the kernel "spin" gives one that runs for
 * its argument's nanoseconds, and that fills all SMs if it has more than one thread block.
 *
 * The variable HAUL_TEST_GPU_FAULT, read at each use, makes it misbehave:
 *   no-kernels   loads no image of the library's
 *   old-driver   loads only PTX up to version 7.8
 *   deaf-peer    maps imported chunks, but not to their memory
 *   no-imex      imports no fabric handle
 *   mps          is an MPS client, with 2 hardware queues
 *   no-flush     needs RDMA writes flushed, and cannot do so
 *   full         has no room for virtual memory
 *   no-peer      maps no cudaMalloc() memory of another GPU
 *   wrong-bytes  maps such memory, but its second page leads nowhere
 *   late-write   lets a kernel that is already running miss the first word of a write
 *   hang-init    never returns from cuInit()
 *   hang-map     never returns from mapping a peer's memory for GPU 1
 *   not-ready    fails cuInit(), as without the fabric manager
 *
 * HAUL_TEST_GPUS is the number of GPUs, 1 by default. HAUL_TEST_GPU_LINK is what NVML says connects
 * them: "pcie", "nvlink" between each two, or "nvswitch". Without it, NVML knows no link.
 *
 * HAUL_TEST_GPU_NAME is the UUID of the process's GPU. NVML knows two others, which no other
 * process sees: "nvlink", on whose memory additions are atomic, and "pcie".
 */
#ifndef SIM_H
#define SIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)
#include <cuda.h>

/* Since the last call: the most thread blocks in one launch of the copy kernel. */
unsigned sim_widest_launch(void);
/* Since the last call. */
unsigned sim_copy_launches(void);
/* Since the last call: those of them that went by tiles. */
unsigned sim_tile_launches(void);
/* Since the last call: the passes of sorts, which do not count as copies. */
unsigned sim_sort_launches(void);
/* Since the last call: the calls that kept other threads out until a kernel had ended. */
unsigned sim_stalls(void);
/* How many pieces of another process's memory are mapped or pinned here. */
unsigned sim_imports(void);
/* Where the simulated GPU, or a simulated NIC, finds an address. */
void *sim_reach(uint64_t address);
/* Returns the number of GPUs. */
int sim_gpus(void);
/* Whether a kernel of the program runs. */
bool sim_is_busy(void);
#pragma GCC visibility pop

/* Takes the driver's lock until the end of the block. */
#define SIM_LOCKED() __attribute__((cleanup(sim_unlock), unused)) int sim_guard = sim_lock()
/* SIM_LOCKED() for a call that needs a current context. */
#define SIM_IN_CONTEXT()                                                                           \
    SIM_LOCKED();                                                                                  \
    if (!sim_context())                                                                            \
    return CUDA_ERROR_INVALID_CONTEXT

/* Takes the simulated driver's one lock. */
int sim_lock(void);
/* Releases that lock. It is the cleanup function of SIM_LOCKED(). */
void sim_unlock(const int *guard);
/* Returns whether this very process has initialised the driver. */
bool sim_started(void);
/* Returns whether HAUL_TEST_GPU_FAULT names this fault. */
bool sim_has_fault(const char *name);
/* Returns the thread's current context, or NULL. */
CUcontext sim_context(void);
/* Returns the primary context of GPU 0. */
CUcontext sim_primary(void);
/* Returns the GPU of the thread's current context. */
int sim_device(void);
/* Never returns, if HAUL_TEST_GPU_FAULT names this fault. */
void sim_hang_on(const char *name);

/* The driver's copies cannot leave one piece of registered memory for the next. */
bool sim_can_copy(uint64_t address, uint64_t length);
/* Waits for all streams. */
void sim_drain(void);

/* Returns whether that is the name of one of haulway-info's kernels. */
bool sim_info_has(const char *name);
/* Returns the state of a launch of one of those kernels, with these arguments. */
void *sim_info_launch(const void *args);
/* Lets that launch run for a moment. Returns true, and frees the state, once it has ended. */
bool sim_info_step(void *state);

struct hw_gpu_pass_args;

/* Runs that many thread blocks of the kernel for an enum haul_weights_op. */
void sim_run_pass(uint32_t op, const struct hw_gpu_pass_args *args, uint64_t blocks);

#endif
