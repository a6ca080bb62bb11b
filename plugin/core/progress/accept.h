/* Accepts the connections that peers make to the agent's listener. */
#ifndef HW_PROGRESS_ACCEPT_H
#define HW_PROGRESS_ACCEPT_H

#include "notify/listener.h"

/*
 * The listener's callback for a connection that has passed the handshake. `arg` is the agent. It
 * runs under the loop's pass lock, and takes the session's. A negative status refuses the
 * connection.
 */
int hw_accept(struct nt_conn_request *request, void *arg);

struct hw_agent;

/*
 * Hands a data connection, whose purpose is NT_DATA, to the engine that expects it. Takes the
 * session's lock. A negative status refuses the connection.
 */
int hw_accept_data(struct hw_agent *agent, struct nt_conn_request *arrival);

#endif
