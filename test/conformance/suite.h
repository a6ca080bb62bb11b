/*
 * The conformance suite: what haulway.h and the guarantees promise, seen from outside. Every case
 * must hold in every configuration. These are the helpers that its files share.
 */
#ifndef SUITE_H
#define SUITE_H

#include "test/support/support.h"

/* How long to watch for something that must not happen, in microseconds. */
#define QUIET 20000
/* For t_agent(): any path of the engine, for a case with other memory than the configured one. */
#define ANY_PATH "disable= staging="
/* For t_agent(): only the engine for one host, for a case that moves no data that matters. */
#define LOCAL_ONLY "engine=local notify=auto devices= " ANY_PATH

#define XFER_PARAMS(...) (&(struct haul_xfer_params){sizeof(struct haul_xfer_params), __VA_ARGS__})
#define SIGNAL(how, address, value)                                                                \
    T_POST(.flags = (how), .signal_address = (address), .signal_value = (value))

/* A size that takes many batches on every path; a multiple of 64 KiB. */
size_t bulk(void);
/* Returns "writing" or "reading". */
const char *op_name(uint32_t op);
/* What this side's buffer in a link was filled from. */
uint64_t own_seed(void);
/* Returns what the other side's buffer in a link was filled from. */
uint64_t other_seed(void);
/* Returns whether transfers on that path are staged. */
bool is_staged(const char *path);
/* Returns whether the agent has an engine that reaches other hosts. */
bool has_network_engine(haul_agent_t agent);
/* A haul_fact_fn that prints "section/item/key=value" lines to a FILE. */
void append_fact(const char *section, const char *item, const char *key, const char *value,
                 void *stream);

/* A link whose target is frozen before the initiator loads it: no transfer ends until t_thaw(). */
struct t_link stalled_link(size_t size, uint32_t flags, const char *options);
/* Sends `agent`'s blob, and loads the other side's. */
haul_peer_t swap_blobs(haul_agent_t agent);
/* A blob of these regions alone. */
struct t_blob export_some(haul_agent_t agent, const haul_region_t *regions, size_t count);
/* The status of the first of prepare, post and wait that does not succeed. */
int try_transfer(haul_peer_t peer, const struct haul_xfer_params *params,
                 const struct haul_post_params *post);
/* Does try_transfer() for one block. */
int try_block(haul_peer_t peer, uint32_t op, uint64_t local, uint64_t remote, uint64_t length);
/* Undoes a case's log callback and log level, which belong to the process. */
void restore_log(void);
/* Sends the text as a notification. */
void say(haul_peer_t peer, const char *text);
/* Returns the word at that offset, in any kind of memory. */
uint64_t read_u64(const struct t_buf *buf, size_t offset);
/* Stores a word at that offset, in any kind of memory. */
void write_u64(struct t_buf *buf, size_t offset, uint64_t value);

/* A link, and what memcpy() would have made of its two buffers. Both sides keep one. */
struct model {
    struct t_link link;
    unsigned char *initiator, *target;
};

/* Makes a link with the other process, and its model. */
struct model model_open(size_t size, const char *options);
/* Makes the model of a link whose buffers are as t_link() filled them. */
struct model model_of(struct t_link link);
/* Gives both buffers new contents, and waits for the other side to have done so. */
void model_refill(struct model *model, uint64_t seed);
/* In a model's blocks, `local` and `remote` are offsets into the two buffers. */
void model_apply(struct model *model, uint32_t op, const struct haul_block *blocks, size_t count);
/* Prepare in the initiator, and return 0 in the target. */
haul_xfer_t model_prepare(const struct model *model, uint32_t op, const struct haul_block *blocks,
                          size_t count);
/* `params` has offsets for bases. This also applies it to the model. */
haul_xfer_t model_prepare_paged(struct model *model, const struct haul_xfer_params *params);
/* Compares the whole of this side's buffer, so that a stray byte shows too. */
void model_check(const struct model *model);
/* The initiator runs it with a notification; each side checks the moment that it hears of it. */
void model_run(const struct model *model, haul_xfer_t xfer);
/* Applies, prepares, runs and releases. Returns the initiator's report. */
struct haul_xfer_info model_move(struct model *model, uint32_t op, const struct haul_block *blocks,
                                 size_t count);
/* `count` of 2 * `count` slots, shuffled on both sides. */
struct haul_block *scattered(size_t count, size_t length, uint64_t seed);

#endif
