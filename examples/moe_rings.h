/*
 * Rings between ranks. Each ordered pair of ranks has CHANNELS of them, in the receiver's memory.
 * The sender's write adds to the ring's tail, which is there too. The receiver frees slots with a
 * signal alone, to a head in the sender's memory. So each side only waits on counters of its own.
 */
#ifndef EXAMPLE_MOE_RINGS_H
#define EXAMPLE_MOE_RINGS_H

#include <stddef.h>

#include "common.h"
#include "moe_model.h"

#define CHANNELS 4
#define SLOTS 8
#define CHUNK 3 /* tokens in one write; at most SLOTS */

/* What one peer writes to. A rank's "inbox" region is an array of these. */
struct inbox {
    uint64_t counts_sent;         /* steps for which the peer has sent its counts */
    uint32_t counts[2][CHANNELS]; /* for even and odd steps: the peer can be one step ahead */
    uint64_t tail[CHANNELS];      /* tokens that the peer has put into `ring` */
    uint64_t head[CHANNELS];      /* tokens that it has taken from our ring in its memory */
    struct token ring[CHANNELS][SLOTS];
};

/* Our side of one channel to one peer, in both directions. */
struct channel {
    haul_agent_t agent;
    haul_peer_t peer;
    int index;
    struct inbox *inbox; /* here, for that peer */
    uint64_t outbox;     /* the address of its struct inbox for us */
    uint64_t sent, taken;
    haul_xfer_t write, credit; /* the last of each, or 0 */
};

/* Waits for the transfer and releases it, unless it is 0. */
static inline void finish(haul_xfer_t *xfer)
{
    if (!*xfer)
        return;
    OK(haul->xfer_wait(*xfer, TIMEOUT_US));
    OK(haul->xfer_release(*xfer));
    *xfer = 0;
}

/* Starts to write the blocks, if any, and then to add `value` to the peer's counter. */
static inline haul_xfer_t put(haul_peer_t peer, const struct haul_block *blocks, uint64_t count,
                              uint64_t counter, uint64_t value)
{
    const struct haul_xfer_params params = {
        .size = sizeof(params), .op = HAUL_WRITE, .blocks = blocks, .block_count = count};
    const struct haul_post_params post = {.size = sizeof(post),
                                          .flags = HAUL_POST_SIGNAL_ADD,
                                          .signal_address = counter,
                                          .signal_value = value};
    haul_xfer_t xfer;

    OK(haul->xfer_prepare(peer, &params, &xfer));
    if (haul->xfer_post(xfer, &post) < 0)
        errx(1, "cannot post: %s", haul->last_error());
    return xfer;
}

/* Writes up to CHUNK tokens from where they lie, once the ring has room. */
static inline void ring_send(struct channel *channel, struct token *const *tokens, uint32_t count)
{
    const int c = channel->index;
    const uint64_t ring = channel->outbox + offsetof(struct inbox, ring[c]);
    struct haul_block blocks[CHUNK];

    for (uint32_t i = 0; i < count; i++, channel->sent++)
        blocks[i] = (struct haul_block){(uintptr_t)tokens[i],
                                        ring + channel->sent % SLOTS * sizeof(struct token),
                                        sizeof(struct token)};
    if (channel->sent > SLOTS)
        OK(haul->counter_wait(channel->agent, &channel->inbox->head[c], channel->sent - SLOTS,
                              TIMEOUT_US));
    /* Transfers are unordered, and a tail must not pass a write that is still on its way. */
    finish(&channel->write);
    channel->write =
        put(channel->peer, blocks, count, channel->outbox + offsetof(struct inbox, tail[c]), count);
}

/* Waits for the next token. It stays in its slot until ring_free(). */
static inline const struct token *ring_take(struct channel *channel)
{
    const int c = channel->index;
    const uint64_t slot = channel->taken++ % SLOTS;

    OK(haul->counter_wait(channel->agent, &channel->inbox->tail[c], channel->taken, TIMEOUT_US));
    return &channel->inbox->ring[c][slot];
}

/* Tells the sender that `count` more slots of the ring are free. */
static inline void ring_free(struct channel *channel, uint32_t count)
{
    const uint64_t head = channel->outbox + offsetof(struct inbox, head[channel->index]);

    finish(&channel->credit);
    channel->credit = put(channel->peer, NULL, 0, head, count);
}

#endif
