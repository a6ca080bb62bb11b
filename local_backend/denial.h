/* Explains why the kernel denies process_vm calls, which their errno alone does not tell. */
#ifndef LOCAL_DENIAL_H
#define LOCAL_DENIAL_H

#include <stddef.h>
#include <stdint.h>

/*
 * Writes the likely cause of the errno `error`, and its remedy, to `out`. It tests seccomp, the
 * peer's user and Yama in turn. Needs no lock.
 */
void local_explain_denial(int error, uint32_t peer_uid, char *out, size_t size);

#endif
