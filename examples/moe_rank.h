/* One rank's step: exchange counts, dispatch tokens to their experts, and combine the results. */
#ifndef EXAMPLE_MOE_RANK_H
#define EXAMPLE_MOE_RANK_H

#include <stdbool.h>

#include "moe_rings.h"

/* Channel c of peer p is number p * CHANNELS + c. */
#define MAX_CHANNELS (MAX_RANKS * CHANNELS)

/* Registered, because writes start here. */
struct outgoing {
    uint32_t counts[MAX_CHANNELS];
    struct token own[MAX_TOKENS];
    struct token guests[]; /* the tokens that came to our experts, and then their results */
};

/* A list of tokens, sorted by channel: channel n has those from prefix[n] up to prefix[n + 1]. */
struct route {
    uint32_t prefix[MAX_CHANNELS + 1];
    struct token *tokens[MAX_RANKS * MAX_TOKENS];
};

struct rank {
    int index, count;
    struct outgoing *memory;
    struct channel channels[MAX_CHANNELS];
    struct route own, guests; /* made by dispatch; combine runs them backwards */
    int empty_channels;
};

/* Returns whether any of the token's experts is on that peer. */
static inline bool goes_to(const struct token *token, int peer)
{
    for (int k = 0; k < TOP_K; k++)
        if ((int)token->experts[k] / RANK_EXPERTS == peer)
            return true;
    return false;
}

/* Each channel serves an equal part of the batch. A token goes once to each rank that it needs. */
static inline void route_own(struct rank *rank, int tokens)
{
    uint32_t total = 0;

    for (int n = 0; n < rank->count * CHANNELS; n++) {
        int peer = n / CHANNELS, c = n % CHANNELS;

        for (int t = c * tokens / CHANNELS; t < (c + 1) * tokens / CHANNELS; t++)
            if (goes_to(&rank->memory->own[t], peer))
                rank->own.tokens[total++] = &rank->memory->own[t];
        rank->own.prefix[n + 1] = total;
        rank->memory->counts[n] = total - rank->own.prefix[n];
        rank->empty_channels += rank->memory->counts[n] == 0;
    }
}

/* Tells each peer what its channels will carry, and lays out what ours will. */
static inline void exchange_counts(struct rank *rank, int step)
{
    haul_xfer_t xfers[MAX_RANKS] = {0};
    uint32_t total = 0;

    for (int peer = 0; peer < rank->count; peer++) {
        const struct channel *to = &rank->channels[peer * CHANNELS];
        const struct haul_block counts = {(uintptr_t)&rank->memory->counts[peer * CHANNELS],
                                          to->outbox + offsetof(struct inbox, counts[step % 2]),
                                          CHANNELS * sizeof(uint32_t)};

        xfers[peer] =
            put(to->peer, &counts, 1, to->outbox + offsetof(struct inbox, counts_sent), 1);
    }
    for (int n = 0; n < rank->count * CHANNELS; n++) {
        const struct channel *from = &rank->channels[n];

        OK(haul->counter_wait(from->agent, &from->inbox->counts_sent, step + 1, TIMEOUT_US));
        for (uint32_t i = from->inbox->counts[step % 2][from->index]; i; i--, total++)
            rank->guests.tokens[total] = &rank->memory->guests[total];
        rank->guests.prefix[n + 1] = total;
    }
    for (int peer = 0; peer < rank->count; peer++)
        finish(&xfers[peer]);
}

/* How many tokens of channel n are in the chunk that starts at its token `done`. */
static inline uint32_t chunk_size(const struct route *route, int n, uint32_t done)
{
    uint32_t count = route->prefix[n + 1] - route->prefix[n];

    return count <= done ? 0 : count - done < CHUNK ? count - done : CHUNK;
}

/*
 * Sends `out`, and adds or copies what arrives to `in`. Every rank sends a chunk on each channel,
 * then takes one from each. A send waits only for chunks of earlier turns, so nothing deadlocks.
 */
static inline void exchange(struct rank *rank, const struct route *out, const struct route *in,
                            void (*arrive)(struct token *to, const struct token *from))
{
    const int channels = rank->count * CHANNELS;

    for (uint32_t done = 0; done < MAX_TOKENS; done += CHUNK) {
        for (int n = 0; n < channels; n++)
            if (chunk_size(out, n, done))
                ring_send(&rank->channels[n], &out->tokens[out->prefix[n] + done],
                          chunk_size(out, n, done));
        for (int n = 0; n < channels; n++) {
            uint32_t count = chunk_size(in, n, done);

            for (uint32_t i = 0; i < count; i++)
                arrive(in->tokens[in->prefix[n] + done + i], ring_take(&rank->channels[n]));
            if (count)
                ring_free(&rank->channels[n], count);
        }
    }
    for (int n = 0; n < channels; n++) {
        finish(&rank->channels[n].write);
        finish(&rank->channels[n].credit);
    }
}

/* Overwrites `to` with `from`. */
static inline void copy_token(struct token *to, const struct token *from)
{
    *to = *from;
}

/* Adds the values of `from` to those of `to`. */
static inline void add_token(struct token *to, const struct token *from)
{
    for (int i = 0; i < HIDDEN; i++)
        to->values[i] += from->values[i];
}

/* Replaces the values of the rank's own tokens by the model's output. */
static inline void run_step(struct rank *rank, int step, int tokens)
{
    route_own(rank, tokens);
    exchange_counts(rank, step);
    exchange(rank, &rank->own, &rank->guests, copy_token);

    for (uint32_t t = 0; t < rank->guests.prefix[rank->count * CHANNELS]; t++) {
        struct token *guest = &rank->memory->guests[t];

        for (int i = 0; i < HIDDEN; i++)
            guest->values[i] = run_experts(guest, i, rank->index, rank->index);
    }

    memset(rank->memory->own, 0, sizeof(rank->memory->own));
    exchange(rank, &rank->guests, &rank->own, add_token);
}

#endif
