/* The test of two machines, at the end that tries each engine and rail. */
#ifndef INFO_PEER_H
#define INFO_PEER_H

#include "tools/info/print.h"

/* Whether a program with these options would have moved its data. */
bool test_peer(const char *address, struct printer *printer);

#endif
