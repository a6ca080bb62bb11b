/*
 * Other processes, and a side channel to each. They are started by exec, so CUDA and the sanitizers
 * work in them, and they die with the thread that started them: use the main one.
 */
#ifndef T_PROCESS_H
#define T_PROCESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct t_process {
    pid_t pid; /* 0 once it was reaped */
    int fd;
    const char *name;
};

/* Runs T_ROLE(role) with our environment. If it still lives when the case ends, it is killed. */
struct t_process *t_spawn(const char *role, const char *argument);
/* Does t_spawn() under a command, such as {"unshare", "-rn", NULL} or {"env", "A=b", NULL}. */
struct t_process *t_spawn_with(const char *role, const char *argument, const char *const *wrapper);
/* Waits for its end, and returns the wait status. */
int t_reap(struct t_process *process);
/* Checks that it exits with 0. */
void t_join(struct t_process *process);
/* Kills it with SIGKILL, and waits for its end. */
void t_kill(struct t_process *process);
/* Returns once every thread of it has stopped. Only its parent may do this. */
void t_freeze(struct t_process *process);
/* Undoes t_freeze(). */
void t_thaw(struct t_process *process);

/* Messages. A send waits only when the socket is full. If the other end dies, these fail. */
void t_send(struct t_process *to, const void *data, size_t length);
/* Receives a message, which must have exactly this length. */
void t_receive(struct t_process *from, void *data, size_t length);
/* A message of any length, followed by a zero byte; free() it. `length` may be NULL. */
void *t_receive_any(struct t_process *from, size_t *length);
/* Sends one number. */
void t_send_u64(struct t_process *to, uint64_t value);
/* Receives one number. */
uint64_t t_receive_u64(struct t_process *from);
/* Both sides call it, and each gets the other's value. */
uint64_t t_swap_u64(struct t_process *with, uint64_t value);
/* Returns once both sides have called it. */
void t_barrier(struct t_process *with);
/* Whether a receive would not wait. */
bool t_ready(struct t_process *from);
/* Returns whether the descriptor becomes readable within the timeout. */
bool t_is_readable(int fd, int64_t timeout_us);

#endif
