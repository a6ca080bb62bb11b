/* Why the kernel denies process_vm calls. Its errno says little, so this looks around. */
#ifndef LOCAL_DENIAL_H
#define LOCAL_DENIAL_H

#include <stddef.h>
#include <stdint.h>

/* Writes the likely cause of `error` and its remedy. */
void local_explain_denial(int error, uint32_t peer_uid, char *out, size_t size);

#endif
