/* TCP on loopback. */
#ifndef RIG_PORT_H
#define RIG_PORT_H

/* A port that nobody else is given until the case ends, and that refuses until someone listens. */
unsigned port_reserve(void);
int port_listen(unsigned port);
/* -1 if nobody listens. */
int port_connect(unsigned port);
/* Connects from the port `source` of 127.0.0.2. Returns -1 if it is taken, or nobody listens. */
int port_connect_from(unsigned source, unsigned port);

#endif
