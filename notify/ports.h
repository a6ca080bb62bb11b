/* An agent's listening sockets. */
#ifndef NT_PORTS_H
#define NT_PORTS_H

#include "notify/listener.h"

struct nt_ports {
    int fds[NT_PORT_COUNT]; /* -1 for one that is not wanted */
    uint16_t rendezvous_port;
};

/*
 * Opens the TCP port, the Unix socket and the rendezvous port, as far as the options ask for them,
 * and fills in self's port, addresses and namespace id. It runs before other threads see the agent.
 * Returns HAUL_OK or the failure; call nt_ports_close() after either.
 */
int nt_ports_open(struct nt_ports *ports, struct nt_self *self,
                  const struct nt_listen_options *options);
/* Closes the sockets that are open. */
void nt_ports_close(struct nt_ports *ports);

#endif
