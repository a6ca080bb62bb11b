/* What the engine keeps for an agent and for a connection. */
#ifndef LOCAL_STATE_H
#define LOCAL_STATE_H

#include "local_backend/guard.h"
#include "local_backend/pool.h"

struct local_engine {
    struct local_pool pool;
    struct local_guard guard;
};

struct local_conn {
    bool greeted;
    bool same_process;
    unsigned closed; /* lanes whose close() has succeeded */
    uint32_t peer_uid;
    struct local_guard peer_guard;
};

static inline struct local_engine *local_engine_of(const struct hw_conn *conn)
{
    return conn->engine->priv;
}

static inline struct local_conn *local_conn_of(const struct hw_conn *conn)
{
    return conn->priv;
}

#endif
