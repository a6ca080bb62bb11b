/*
 * The exchange: count, dispatch, the experts, combine. blockIdx.z is the rank, and in dispatch and
 * combine blockIdx.x is the channel. A peer that fails is noted in Result::lost and left out.
 */
#ifndef MOE_KERNELS_CUH
#define MOE_KERNELS_CUH

#include <stddef.h>

#include "layout.h"

constexpr int THREADS = 32 * BATCH;
constexpr int ROW_VECTORS = sizeof(Row) / sizeof(uint4);

static_assert(BATCH == RANKS, "combine has a warp for each rank");

/* Where a part of our own box lies in a box. */
template <typename Box> static __device__ haul_place place_of(const Box *box, const void *part)
{
    return {0, (uint64_t)((const char *)part - (const char *)box)};
}

/* Records a peer's first failure. Returns whether `status` is HAUL_OK. */
static __device__ bool went_well(const Rank &rank, int peer, int status)
{
    if (status)
        atomicCAS(&rank.state->result.lost[peer], HAUL_OK, status);
    return !status;
}

/* Returns whether a call for that peer has failed. */
static __device__ bool is_lost(const Rank &rank, int peer)
{
    return __ldcg(&rank.state->result.lost[peer]);
}

/* Counts first: all ranks learn all routings, and so where each row will go. */
__global__ void __launch_bounds__(CHOICES) count(const __grid_constant__ Ranks ranks)
{
    __shared__ uint32_t counts[EXPERTS];
    __shared__ uint32_t warp_sums[EXPERTS / 32];
    const Rank &rank = ranks.at[blockIdx.z];
    const uint32_t round = rank.state->round + 1;
    const int i = threadIdx.x, warp = i / 32, lane = i % 32;
    const uint16_t expert = rank.state->gating.experts[i];
    Routing *ours = &rank.outbox->routings[round % 2];

    if (i < EXPERTS)
        counts[i] = 0;
    __syncthreads();
    ours->choices[i] = {expert, (uint16_t)atomicAdd(&counts[expert], 1)};
    __syncthreads();
    if (i < EXPERTS)
        ours->counts[i] = counts[i];
    __syncthreads();

    const int peer = warp % RANKS;

    if (warp < 2 * RANKS && !__any_sync(~0u, is_lost(rank, peer)))
        went_well(
            rank, peer,
            warp < RANKS
                ? haul_put_signal<HAUL_WARP>(
                      rank.team, peer,
                      place_of(rank.inbox, &rank.inbox->routings[rank.me][round % 2]),
                      place_of(rank.outbox, ours), sizeof(*ours),
                      place_of(rank.inbox, &rank.inbox->routed[rank.me]), 1, rank.put_flags[peer])
                : haul_wait<HAUL_WARP>(rank.team, peer, &rank.inbox->routed[peer].value, round));
    __syncthreads();

    uint32_t sum = 0;

    if (i < EXPERTS) {
        const Routing *theirs = &rank.inbox->routings[i % RANKS][round % 2];

        sum = __ldcg(&theirs->counts[rank.me * RANK_EXPERTS + i / RANKS]);
        sum = is_lost(rank, i % RANKS) ? 0 : sum;
        for (int step = 1; step < 32; step *= 2) {
            uint32_t before = __shfl_up_sync(~0u, sum, step);

            sum += lane >= step ? before : 0;
        }
        if (lane == 31)
            warp_sums[warp] = sum;
    }
    __syncthreads();
    for (int before = 0; i < EXPERTS && before < warp; before++)
        sum += warp_sums[before];
    if (i < EXPERTS)
        rank.state->first_row[i + 1] = sum;
    if (!i)
        rank.state->round = round;
}

/* The rows of this channel that go from one rank's tokens to another's experts, in ring order. */
struct List {
    int length;
    uint16_t rows[CHOICES]; /* at the tokens' rank, in Outbox::tokens; else in Outbox::rows */
};

/* Lists this channel's rows that go to the peer, or without `our_tokens` that come from it. */
static __device__ void make_list(const Rank &rank, int peer, bool our_tokens, List *list)
{
    const int parity = rank.state->round % 2;
    const Routing *routing =
        our_tokens ? &rank.outbox->routings[parity] : &rank.inbox->routings[peer][parity];

    if (threadIdx.x < 32) {
        const int choices = __any_sync(~0u, is_lost(rank, peer)) ? 0 : CHOICES / gridDim.x;
        int length = 0;

        for (int i = threadIdx.x; i < choices; i += 32) {
            int token = i / TOP_K * gridDim.x + blockIdx.x;
            Choice choice = routing->choices[token * TOP_K + i % TOP_K];
            bool goes = choice.expert / RANK_EXPERTS == (our_tokens ? peer : rank.me);
            uint32_t going = __ballot_sync(~0u, goes);
            const uint32_t *first = &rank.state->first_row[choice.expert % RANK_EXPERTS * RANKS];

            if (goes)
                list->rows[length + __popc(going & ((1u << threadIdx.x) - 1))] =
                    our_tokens ? token : first[peer] + choice.place;
            length += __popc(going);
        }
        list->length = length;
    }
    __syncthreads();
}

/* Puts the rows into our ring at the peer: waits for its head, and then moves its tail. */
static __device__ void send(const Rank &rank, int peer, const Row *rows, const List &list)
{
    const int channel = blockIdx.x, warp = threadIdx.x / 32;
    const uint32_t flags = rank.put_flags[peer];
    uint64_t sent = rank.state->sent[peer][channel];
    bool well = true;

    for (int first = 0; well && first < list.length; first += BATCH) {
        const int batch = min(BATCH, list.length - first);
        const uint64_t nth = sent + warp;
        int status = HAUL_OK;

        if (warp < batch && nth >= SLOTS)
            status = haul_wait<HAUL_WARP>(rank.team, peer, &rank.inbox->heads[peer][channel].value,
                                          nth + 1 - SLOTS);
        if (warp < batch && !status)
            status = haul_put<HAUL_WARP>(
                rank.team, peer,
                place_of(rank.inbox, &rank.inbox->rings[rank.me][channel][nth % SLOTS]),
                place_of(rank.outbox, &rows[list.rows[first + warp]]), sizeof(Row), flags);
        well = __syncthreads_and(went_well(rank, peer, status));
        if (well && !threadIdx.x)
            went_well(
                rank, peer,
                haul_signal<HAUL_THREAD>(rank.team, peer,
                                         place_of(rank.inbox, &rank.inbox->tails[rank.me][channel]),
                                         batch, flags));
        sent += batch;
    }
    if (!threadIdx.x && list.length)
        rank.state->sent[peer][channel] = sent;
}

/* Waits until this block's tail from `peer` has reached `tail`. A whole warp calls it. */
static __device__ bool await_tail(const Rank &rank, int peer, uint64_t tail)
{
    return went_well(
        rank, peer,
        haul_wait<HAUL_WARP>(rank.team, peer, &rank.inbox->tails[peer][blockIdx.x].value, tail));
}

/* Tells `peer` that this block has taken `rows` more rows. A whole warp calls it. */
static __device__ void move_head(const Rank &rank, int peer, int rows)
{
    went_well(rank, peer,
              haul_signal<HAUL_WARP>(rank.team, peer,
                                     place_of(rank.inbox, &rank.inbox->heads[rank.me][blockIdx.x]),
                                     rows, rank.put_flags[peer]));
}

/* Copies one row. All threads of a warp call it. */
static __device__ void copy_row(Row *to, const Row *from)
{
    constexpr int DEPTH = 7;

    static_assert(ROW_VECTORS % (32 * DEPTH) == 0, "a row is whole passes of a warp");
#pragma unroll 1
    for (int i = threadIdx.x % 32; i < ROW_VECTORS; i += 32 * DEPTH) {
        uint4 vectors[DEPTH];

        for (int k = 0; k < DEPTH; k++)
            vectors[k] = __ldcs((const uint4 *)from + i + 32 * k);
        for (int k = 0; k < DEPTH; k++)
            __stcs((uint4 *)to + i + 32 * k, vectors[k]);
    }
}

/* Takes the rows out of the peer's ring here, and lays them out for the experts. */
static __device__ void receive(const Rank &rank, int peer, const List &list)
{
    const int channel = blockIdx.x, warp = threadIdx.x / 32;
    uint64_t taken = rank.state->taken[peer][channel];
    bool well = true;

    for (int first = 0; well && first < list.length; first += BATCH) {
        const int batch = min(BATCH, list.length - first);

        well = warp >= batch || await_tail(rank, peer, taken + warp + 1);
        if (well && warp < batch)
            copy_row(&rank.outbox->rows[list.rows[first + warp]],
                     &rank.inbox->rings[peer][channel][(taken + warp) % SLOTS]);
        well = __syncthreads_and(well);
        if (well && !warp)
            move_head(rank, peer, batch);
        taken += batch;
    }
    if (!threadIdx.x && list.length)
        rank.state->taken[peer][channel] = taken;
}

/* A sender and a receiver for each peer. */
__global__ void __launch_bounds__(THREADS, 2 * RANKS) dispatch(const __grid_constant__ Ranks ranks)
{
    __shared__ List list;
    const Rank &rank = ranks.at[blockIdx.z];
    const int peer = blockIdx.y % RANKS;
    const bool sends = blockIdx.y < RANKS;

    make_list(rank, peer, sends, &list);
    if (sends)
        send(rank, peer, rank.outbox->tokens, list);
    else
        receive(rank, peer, list);
}

/* Runs one expert in each block, in place on the rows that were sent to it. */
__global__ void run_experts(const __grid_constant__ Ranks ranks)
{
    const Rank &rank = ranks.at[blockIdx.z];
    const uint32_t *first = &rank.state->first_row[blockIdx.x * RANKS];

    for (uint32_t row = first[0]; row < first[RANKS]; row++)
        for (int i = threadIdx.x; i < VALUES; i += blockDim.x)
            rank.outbox->rows[row].values[i] =
                run_expert(rank.me * RANK_EXPERTS + blockIdx.x, rank.outbox->rows[row].values[i]);
}

/* Returns the weighted sum of TOP_K vectors, each of eight bfloat16 values. */
static __device__ uint4 weigh_vectors(const uint4 (&vectors)[TOP_K], const float *weights)
{
    __nv_bfloat162 pairs[4];

    for (int pair = 0; pair < 4; pair++) {
        float2 sums = {};

        for (int k = 0; k < TOP_K; k++) {
            float2 values = __bfloat1622float2(((const __nv_bfloat162 *)&vectors[k])[pair]);

            sums = {fmaf(weights[k], values.x, sums.x), fmaf(weights[k], values.y, sums.y)};
        }
        pairs[pair] = __float22bfloat162_rn(sums);
    }

    uint4 sums;

    memcpy(&sums, pairs, sizeof(sums));
    return sums;
}

/* A row that is NULL is left out. */
static __device__ void weigh(Row *out, const Row *const *rows, const float *weights)
{
    constexpr int DEPTH = 2;

#pragma unroll 1
    for (int first = threadIdx.x; first < ROW_VECTORS; first += DEPTH * THREADS) {
        uint4 vectors[DEPTH][TOP_K] = {};

        for (int d = 0, i = first; d < DEPTH; d++, i += THREADS)
            for (int k = 0; k < TOP_K; k++)
                if (rows[k] && i < ROW_VECTORS)
                    vectors[d][k] = __ldcs((const uint4 *)rows[k] + i);
        for (int d = 0, i = first; d < DEPTH; d++, i += THREADS)
            if (i < ROW_VECTORS)
                __stcs((uint4 *)out + i, weigh_vectors(vectors[d], weights));
    }
}

/* Sums each token's rows straight from the rings. Each warp minds one peer's ring. */
static __device__ void sum_tokens(const Rank &rank)
{
    __shared__ const Row *rows[TOP_K];
    __shared__ float weights[TOP_K];
    __shared__ bool failed[RANKS];
    const int channel = blockIdx.x, peer = threadIdx.x / 32, lane = threadIdx.x % 32;
    const Gating &gating = rank.state->gating;
    uint64_t taken = rank.state->taken[peer][channel];
    bool well = !__any_sync(~0u, is_lost(rank, peer));

    for (int token = channel; token < TOKENS; token += gridDim.x) {
        const int choice = token * TOP_K + lane % TOP_K;
        const bool comes = lane < TOP_K && gating.experts[choice] / RANK_EXPERTS == peer;
        const float weight = gating.weights[choice];
        const uint32_t coming = __ballot_sync(~0u, comes);
        const uint64_t nth = taken + __popc(coming & ((1u << lane) - 1));

        taken += __popc(coming);
        well = well && await_tail(rank, peer, taken);
        if (comes) {
            rows[lane] = well ? &rank.inbox->rings[peer][channel][nth % SLOTS] : nullptr;
            weights[lane] = weight;
        }
        failed[peer] = !well;
        __syncthreads();
        weigh(&rank.state->result.tokens[token], rows, weights);

        const uint32_t left_out = __ballot_sync(~0u, lane < RANKS && failed[lane]);

        if (!threadIdx.x)
            rank.state->result.left_out[token] = (uint8_t)left_out;
        __syncthreads();
        if (well && coming)
            move_head(rank, peer, __popc(coming));
    }
    if (!lane)
        rank.state->taken[peer][channel] = taken;
}

/* A sender for each peer, and one block that sums. */
__global__ void __launch_bounds__(THREADS, RANKS + 1) combine(const __grid_constant__ Ranks ranks)
{
    __shared__ List list;
    const Rank &rank = ranks.at[blockIdx.z];

    if (blockIdx.y == RANKS) {
        sum_tokens(rank);
    } else {
        make_list(rank, blockIdx.y, false, &list);
        send(rank, blockIdx.y, rank.outbox->rows, list);
    }
}

#endif
