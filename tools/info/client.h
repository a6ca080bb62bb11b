/* The client's connection to the server, on which it sends the requests of server.h. */
#ifndef INFO_CLIENT_H
#define INFO_CLIENT_H

#include "tools/info/worker.h"

struct client {
    const char *address;
    struct worker worker; /* it has the agent */
    /*
     * Notes: `peer`, `over` and `encryption` for the report, `own_address` and `server_address`;
     * once the server is out of reach, `reason` and `remedy`.
     */
    struct facts link;
};

/* Connects, and returns whether that worked. Dies if the address or an option is bad. */
bool client_open(struct client *client, const char *address, double deadline);
/* Sends a request, with that many seconds for it. Every request is followed by client_await(). */
void client_send(struct client *client, const char *action, double seconds);
/* Waits for the answer, and returns whether it has come. If not, the server is given up. */
bool client_await(struct client *client, double deadline, struct facts *answer);
/* Tells the server to exit, and frees the client. */
void client_close(struct client *client);

/*
 * Notes HOST:PORT's host as a number in `server_address`, and this machine's address on the route
 * to it in `own_address`. Either is left out if there is none. It sends nothing to that host.
 */
void note_addresses(struct facts *link, const char *address);

#endif
