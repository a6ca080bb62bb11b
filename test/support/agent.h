/* Agents in the run's configuration, and the steps that most cases share. All check their calls. */
#ifndef T_AGENT_H
#define T_AGENT_H

#include "test/support/buffer.h"
#include "test/support/process.h"

#define T_INITIATOR_SEED 1
#define T_TARGET_SEED 2

/*
 * `options` is NULL or "key=value key=value", and overrides the configuration's; "key=" asks for
 * the library's default. `flags` are HAUL_AGENT_*. It is destroyed when the case ends.
 */
haul_agent_t t_agent(const char *name, uint32_t flags, const char *options);
/* Makes an agent as t_agent() does, but returns the status. */
int t_try_agent(const char *name, uint32_t flags, const char *options, haul_agent_t *agent);

/* It is deregistered when the case ends. `name` may be NULL. */
haul_region_t t_region_at(haul_agent_t agent, const struct t_buf *buf, size_t offset, size_t length,
                          uint32_t flags, const char *name);
/* Does t_region_at() for the whole buffer. */
haul_region_t t_region(haul_agent_t agent, const struct t_buf *buf);

/* A blob lasts until the case ends. */
struct t_blob {
    void *data;
    size_t length;
};

/* `params` may be NULL. */
struct t_blob t_export(haul_agent_t agent, const struct haul_blob_params *params);
/* Receives a blob that the other process has sent with t_send(). */
struct t_blob t_receive_blob(struct t_process *from);
/* Loads the blob, and returns the peer. */
haul_peer_t t_load(haul_agent_t agent, struct t_blob blob);
/* Returns what peer_info() reports. */
struct haul_peer_info t_peer_info(haul_peer_t peer);
/* Returns what agent_info() reports. */
struct haul_agent_info t_agent_info(haul_agent_t agent);
/* Returns what region_info() reports. */
struct haul_region_info t_region_info(haul_region_t region);

/* An agent with one registered buffer, and the same in another process. */
struct t_link {
    haul_agent_t agent;
    haul_region_t region;
    struct t_buf *buf;  /* this side's memory kind, filled from T_INITIATOR_SEED or T_TARGET_SEED */
    haul_peer_t peer;   /* 0 in the target, with T_ONE_WAY */
    uint64_t remote;    /* the address of the other side's buffer */
    struct t_blob blob; /* the other side's */
};

#define T_ONE_WAY 0x10000u /* only the first process loads a blob */
#define T_NO_LOAD 0x20000u /* this side does not */

/* Both sides call it. The agents are "initiator" and "target". `flags`: also HAUL_AGENT_*. */
struct t_link t_link(struct t_process *with, size_t size, uint32_t flags, const char *options);
/* As t_link(), with this buffer. */
struct t_link t_link_buf(struct t_process *with, struct t_buf *buf, uint32_t flags,
                         const char *options);

/* Transfers last until their agent ends. */
haul_xfer_t t_prepare(haul_peer_t peer, uint32_t op, const struct haul_block *blocks, size_t count);
/* One block, between these offsets of the two buffers. */
haul_xfer_t t_prepare_one(const struct t_link *link, uint32_t op, size_t local, size_t remote,
                          size_t length);
/* Posts, waits for t_timeout(), and returns the status. `params` may be NULL. */
int t_run(haul_xfer_t xfer, const struct haul_post_params *params);
/* Prepares, runs and releases one block. */
void t_move(const struct t_link *link, uint32_t op, size_t local, size_t remote, size_t length);
/* Returns what xfer_info() reports. */
struct haul_xfer_info t_xfer_info(haul_xfer_t xfer);

/* Post parameters, such as T_POST(.flags = HAUL_POST_FENCE) or T_NOTIFY("done"). */
#define T_POST(...) (&(struct haul_post_params){sizeof(struct haul_post_params), __VA_ARGS__})
#define T_NOTIFY(text)                                                                             \
    T_POST(.flags = HAUL_POST_NOTIFY, .message = (text), .message_length = strlen(text))

/* The next event must come, and have this type. It is freed when the case ends. */
#define EXPECT_EVENT(agent, type) (T_HERE(), t_expect_event(agent, type))
/* The next event is this notification. Returns who sent it. */
#define EXPECT_MESSAGE(agent, text) (T_HERE(), t_expect_message(agent, text))
/* None comes in this many microseconds. */
#define EXPECT_NO_EVENT(agent, us) (T_HERE(), t_expect_no_event(agent, us))

/* Implements EXPECT_EVENT(). */
const struct haul_event *t_expect_event(haul_agent_t agent, uint32_t type);
/* Implements EXPECT_MESSAGE(). */
haul_peer_t t_expect_message(haul_agent_t agent, const char *text);
/* Implements EXPECT_NO_EVENT(). */
void t_expect_no_event(haul_agent_t agent, int64_t us);

#endif
