/*
 * Threads, descriptors, shared memory and randomness, used so that they do not disturb the program.
 */
#ifndef HW_SYS_H
#define HW_SYS_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Calls hw_thread_create(), and returns HAUL_OK or HAUL_ERESOURCE. */
int hw_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg);

/* Sleeps while `*word` equals `value`, for at most `timeout_ns` (INT64_MAX: no limit). */
void hw_futex_wait(atomic_uint *word, unsigned value, int64_t timeout_ns);

/* Wakes all threads of this process that sleep on `word`. */
void hw_futex_wake(atomic_uint *word);

/*
 * Marks `fd` to be closed in a forked child, and returns it. A child that kept a socket would hide
 * its parent's death from the peer. It ignores -1.
 */
int hw_fd_own(int fd);

/* Closes `*fd` unless that is -1, undoes hw_fd_own(), and stores -1. It keeps errno. */
void hw_fd_close(int *fd);

/*
 * Creates nameless shared memory that cannot shrink, and maps it at `*address`. The caller closes
 * `*fd`. Returns HAUL_OK or an error.
 */
int hw_shm_create(const char *label, size_t length, int *fd, void **address);

/*
 * Maps part of a peer's shared memory, after checking that it is that long and cannot shrink.
 * Returns HAUL_OK or an error.
 */
int hw_shm_map(int fd, uint64_t offset, size_t length, void **address);

/*
 * Returns true for an errno with which a sandbox, or a kernel that lacks it, refuses a system call.
 */
bool hw_is_forbidden(int error);

/* Fills `out` with random bytes that are fit for secrets. Returns HAUL_OK or HAUL_ERESOURCE. */
int hw_random(void *out, size_t length);

/*
 * Returns a random number that is the same for all agents of a process. A forked child gets its
 * own.
 */
uint64_t hw_process_id(void);

#endif
