/* Lets in the peers that call the agent. */
#ifndef HW_PROGRESS_ACCEPT_H
#define HW_PROGRESS_ACCEPT_H

#include "notify/listener.h"

/* The listener's nt_conn_request_fn, for a caller that has passed the handshake. `arg` is the
 * agent. */
int hw_accept(struct nt_conn_request *request, void *arg);

struct hw_agent;

/* Takes a caller whose purpose is NT_DATA. A negative status refuses it. */
int hw_accept_data(struct hw_agent *agent, struct nt_conn_request *arrival);

#endif
