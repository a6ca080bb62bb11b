/* Takes a system call away from this process, as a container or an older kernel does. */
#ifndef RIG_DENY_H
#define RIG_DENY_H

/* Skips the case where deny() cannot work. */
void need_seccomp(void);
/* From now on the call fails with `error`, in every thread. */
void deny(unsigned call, int error);
/* From now on no socket of this address family can be made, in any thread. */
void deny_family(unsigned family, int error);

#endif
