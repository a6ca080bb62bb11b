/* What the engine keeps for an agent and for a connection. */
#ifndef LOCAL_STATE_H
#define LOCAL_STATE_H

#include "local_backend/copy_threads.h"
#include "local_backend/pid_guard.h"

struct local_engine {
    struct local_threads threads;
    struct local_pid_guard guard;
};

struct local_conn {
    bool greeted;
    bool same_process;
    unsigned closed; /* a bit for each lane whose close() has succeeded */
    uint32_t peer_uid;
    struct local_pid_guard peer_pid_guard;
};

/* Returns the engine's state for the agent that owns the connection. */
static inline struct local_engine *local_engine_of(const struct hw_conn *conn)
{
    return conn->engine->priv;
}

/* Returns the engine's state for the connection. */
static inline struct local_conn *local_conn_of(const struct hw_conn *conn)
{
    return conn->priv;
}

#endif
