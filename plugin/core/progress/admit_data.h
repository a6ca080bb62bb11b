/* Data connections, which arrive at the same port as links and with the same token. */
#ifndef HW_PROGRESS_ADMIT_DATA_H
#define HW_PROGRESS_ADMIT_DATA_H

#include "notify/listener.h"

struct hw_agent;

/* Takes a caller whose purpose is NT_DATA. A negative status refuses it. */
int hw_accept_data(struct hw_agent *agent, struct nt_conn_request *request);

#endif
