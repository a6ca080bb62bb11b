/* Finds what limits a check's rate, by comparing it with measurements that differ in one thing. */
#ifndef INFO_LIMIT_H
#define INFO_LIMIT_H

#include "tools/info/client.h"
#include "tools/info/plan.h"

/* Notes `limit` and `advice` in a check whose speed is measured. Past the deadline it is unknown.
 */
void limit_find(struct check *check, struct client *client, double deadline);
/* Returns the GB/s of the TCP engine between two agents of one process, or 0 if it fails. */
double loopback_gbps(double deadline);

#endif
