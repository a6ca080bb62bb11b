/* The test of two machines, at the end that leads it. */
#ifndef INFO_PEER_H
#define INFO_PEER_H

#include "tools/info/print.h"

/* Tests both machines and the ways between them, and prints the report. Returns whether they pass.
 */
bool test_peer(const char *address, struct printer *printer);

#endif
