/* The model's sizes, and what one rank keeps in GPU memory. */
#ifndef MOE_LAYOUT_H
#define MOE_LAYOUT_H

#include <cuda_bf16.h>
#include <haulway_device.cuh>

constexpr int RANKS = 4;
constexpr int TOKENS = 128; /* of each rank */
constexpr int TOP_K = 8;
constexpr int VALUES = 7168; /* of a token */
constexpr int RANK_EXPERTS = 64;
constexpr int EXPERTS = RANKS * RANK_EXPERTS;
constexpr int CHOICES = TOKENS * TOP_K;

/* Each pair of ranks has a ring for each channel. Token t travels in channel t % channels. */
constexpr int MAX_CHANNELS = TOKENS;
/* A token's slots are given back only while the next is awaited, so a ring must hold both. */
constexpr int SLOTS = 2 * TOP_K;

/* It is whole cache lines. */
struct alignas(128) Row {
    __nv_bfloat16 values[VALUES];
};

struct alignas(32) Counter {
    uint64_t value;
};

/* A token's choice of an expert, and its place among this rank's tokens for that expert. */
struct alignas(4) Choice {
    uint16_t expert;
    uint16_t place;
};

/* What a rank tells all others about its tokens. */
struct alignas(16) Routing {
    uint32_t counts[EXPERTS];
    Choice choices[CHOICES];
};

/* What peers write; the first index is the peer. A rank is at most one round ahead of another. */
struct Inbox {
    Row rings[RANKS][MAX_CHANNELS][SLOTS];
    Routing routings[RANKS][2];
    Counter routed[RANKS];              /* routings that have come */
    Counter tails[RANKS][MAX_CHANNELS]; /* rows that it has put into its ring here */
    Counter heads[RANKS][MAX_CHANNELS]; /* rows that it has taken from our ring there */
};

/* What puts read. */
struct Outbox {
    Row tokens[TOKENS];
    Row rows[RANKS * CHOICES]; /* for this rank's experts, sorted by expert and then by sender */
    Routing routings[2];
};

struct Gating {
    uint16_t experts[CHOICES];
    float weights[CHOICES];
};

struct Result {
    Row tokens[TOKENS];
    uint8_t left_out[TOKENS]; /* a bit for each choice that is missing from the sum */
    int lost[RANKS];          /* what each peer has failed with, or HAUL_OK */
};

struct State {
    Gating gating;
    Result result;
    uint32_t round;
    uint32_t first_row[EXPERTS + 1]; /* at expert * RANKS + sender; combine reuses them */
    uint64_t sent[RANKS][MAX_CHANNELS];
    uint64_t taken[RANKS][MAX_CHANNELS];
};

/* The team has one span on each side: our outbox, and each peer's inbox. */
struct Rank {
    haul_device_team team;
    int me;
    uint32_t put_flags[RANKS];
    Inbox *inbox;
    Outbox *outbox;
    State *state;
};

/* The ranks of this process. One launch serves all, so that none waits for another's turn. */
struct Ranks {
    Rank at[RANKS];
};

/* Stands in for an expert's network. */
__host__ __device__ inline __nv_bfloat16 run_expert(int expert, __nv_bfloat16 value)
{
    return __float2bfloat16(fmaf(__bfloat162float(value), 1 + expert / 64.f, expert % 7));
}

#endif
