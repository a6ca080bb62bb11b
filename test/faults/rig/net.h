/*
 * A private network. The process that runs the body is its router, at 10.77.0.1, and each side with
 * `own_host` hangs on it by a veth pair, at 10.77.<host>.2. No packet can leave it.
 */
#ifndef RIG_NET_H
#define RIG_NET_H

#include <sys/types.h>

/* As isolate(). Also skips the case if the configuration's engine cannot leave one host. */
void net_run(void (*body)(void));
/* The body starts with this. */
void net_start(void);
/* Silently drops all packets from and to a host. */
void net_cut(unsigned host);
/* Undoes net_cut(). */
void net_heal(unsigned host);

/* How a side gets its host: it starts under the wrapper, the router plugs it in, and it joins. */
extern const char *const net_wrapper[];
/* At the router: connects a process that started under net_wrapper. Returns its host's number. */
unsigned net_plug(pid_t pid);
/* In that process: sets up the interface and the route that net_plug() has prepared. */
void net_join(unsigned host);

#endif
