/* An agent's listening sockets. */
#ifndef NT_PORTS_H
#define NT_PORTS_H

#include "notify/listener.h"

struct nt_ports {
    int fds[NT_PORT_COUNT]; /* -1 for one that is not wanted */
    uint16_t rendezvous_port;
};

/* Fills in self->port, self->advert and the contact's place. Call nt_ports_close() also after a
 * failure. */
int nt_ports_open(struct nt_ports *ports, struct nt_self *self,
                  const struct nt_listen_options *options);
void nt_ports_close(struct nt_ports *ports);

#endif
