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

/* The thread takes none of the signals that are sent to the process. */
int hw_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg);

/* Sleeps while `*word` equals `value`, for at most `timeout_ns` (INT64_MAX: no limit). */
void hw_futex_wait(atomic_uint *word, unsigned value, int64_t timeout_ns);
void hw_futex_wake(atomic_uint *word);

/*
 * Returns `fd`, which a forked child will close: a child that kept a socket would hide its parent's
 * death from the peer. Close it with hw_fd_close(), which ignores -1 and stores -1.
 */
int hw_fd_own(int fd);
void hw_fd_close(int *fd);

/* Nameless shared memory that cannot shrink, mapped at `*address`. The caller closes `*fd`. */
int hw_shm_create(const char *label, size_t length, int *fd, void **address);
/* Maps part of a peer's shared memory, after checking that it is that long and cannot shrink. */
int hw_shm_map(int fd, uint64_t offset, size_t length, void **address);

/* Returns true for an errno with which a sandbox, or a kernel that lacks it, refuses a system call.
 */
bool hw_is_forbidden(int error);

int hw_random(void *out, size_t length);
/* Random, and the same for all agents of a process. A forked child gets its own. */
uint64_t hw_process_id(void);

#endif
