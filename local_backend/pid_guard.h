/*
 * A page that tells an agent's process from a later one with the same PID, so that no copy lands in
 * the wrong process. It starts with a nonce, and lies at a random address in a part of the address
 * space that the kernel does not hand out.
 *
 * A process_vm call looks its process up once and stops at the first fault. So a call whose first
 * entry names this page cannot go on in another process, however long its caller was frozen.
 */
#ifndef LOCAL_PID_GUARD_H
#define LOCAL_PID_GUARD_H

#include <stdint.h>

/* The offset in the page at which a write's first entry lands. Nobody reads it. */
#define LOCAL_PID_GUARD_SCRATCH 64

struct local_pid_guard {
    uint64_t address;
    uint64_t nonce;
};

/*
 * Maps the page, keeps it from forked children, and stores its address and nonce. Needs no lock.
 * Returns a status.
 */
int local_pid_guard_create(struct local_pid_guard *guard);

/* Unmaps the page, after which peers' process_vm calls fail. Needs no lock. */
void local_pid_guard_destroy(struct local_pid_guard *guard);

#endif
