/* Namespaces that a case makes for itself, and that vanish with its processes. */
#ifndef RIG_ISOLATE_H
#define RIG_ISOLATE_H

#include "test/faults/rig/side.h"

/*
 * Runs `body` as root in a process with new mount, IPC and network namespaces, and with `own_pids`
 * a PID namespace too. Loopback is up there. Skips the case if this machine does not allow it.
 */
void isolate(void (*body)(void), bool own_pids);
/* Shows this network namespace in /sys, where UCX looks for interfaces. Needs a mount namespace. */
void isolate_sysfs(void);

/* Runs a shell command, and checks that it succeeds. */
void shell(const char *format, ...) T_PRINTF(1, 2);
/* Runs a shell command without its output, and returns whether it succeeded. */
bool shell_works(const char *command);

#endif
