/*
 * The exchange: count, dispatch, the experts, combine. blockIdx.z is the rank. A block of dispatch
 * or combine serves one channel, and for each of its tokens first sends and then receives. Rows for
 * a rank's own experts need no ring.
 */
#ifndef MOE_KERNELS_CUH
#define MOE_KERNELS_CUH

#include "rings.cuh"

constexpr int DISPATCH_THREADS = 64;
constexpr int COMBINE_THREADS = 256;
constexpr int CHANNELS_PER_SM = 4; /* of one rank each */
constexpr int ROW_VECTORS = sizeof(Row) / sizeof(uint4);

/* In dispatch and combine, a thread minds choice threadIdx.x % TOP_K of a token. */
static_assert(RANKS * TOP_K == 32, "a warp has a thread for each choice of each rank");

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

#if __CUDA_ARCH__ >= 900
    cudaTriggerProgrammaticLaunchCompletion(); /* dispatch may begin to send */
#endif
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

/* Returns a bit for each of the TOP_K threads that mind one token's choices. The whole warp votes.
 */
static __device__ uint32_t vote(bool yes)
{
    return __ballot_sync(~0u, yes) >> (threadIdx.x % 32 / TOP_K * TOP_K) & ((1u << TOP_K) - 1);
}

/* Returns how many of those votes are for choices before this thread's. */
static __device__ int votes_before(uint32_t votes)
{
    return __popc(votes & ((1u << threadIdx.x % TOP_K) - 1));
}

/* Returns whether this thread's choice of our token is an expert of the peer's. */
static __device__ bool goes_to(const Rank &rank, int peer, int token)
{
    return rank.state->gating.experts[token * TOP_K + threadIdx.x % TOP_K] / RANK_EXPERTS == peer;
}

/* Returns this thread's choice of the peer's token as an index of Outbox::rows, or -1 if not ours.
 */
static __device__ int row_of(const Rank &rank, int peer, int token)
{
    const Routing *routing = &rank.inbox->routings[peer][rank.state->round % 2];
    const Choice choice = routing->choices[token * TOP_K + threadIdx.x % TOP_K];

    if (choice.expert / RANK_EXPERTS != rank.me)
        return -1;
    return rank.state->first_row[choice.expert % RANK_EXPERTS * RANKS + peer] + choice.place;
}

/* Sends our token to the peer once, however many of its experts are there. */
static __device__ void send_token(const Rank &rank, int peer, int token)
{
    const uint64_t nth = rank.state->sent[peer][blockIdx.x];
    const bool goes = vote(goes_to(rank, peer, token));

    if (__syncthreads_or(is_lost(rank, peer)) || !goes || !await_room<HAUL_BLOCK>(rank, peer, nth))
        return;
    went_well(rank, peer,
              haul_put_signal<HAUL_BLOCK>(rank.team, peer,
                                          place_of(rank.inbox, slot(rank, rank.me, nth)),
                                          place_of(rank.outbox, &rank.outbox->tokens[token]),
                                          sizeof(Row), our_tail(rank), 1, rank.put_flags[peer]));
    if (!threadIdx.x)
        rank.state->sent[peer][blockIdx.x] = nth + 1;
}

/* Reads a token once, and stores it in the `row` of each thread that has one. */
static __device__ void spread(const Rank &rank, const Row *token, bool in_ring, int row)
{
    constexpr int DEPTH = 7;
    const uint32_t choices = vote(row >= 0);

    static_assert(ROW_VECTORS % (DEPTH * DISPATCH_THREADS) == 0, "a row is whole passes");
#pragma unroll 1
    for (int i = threadIdx.x; i < ROW_VECTORS; i += DEPTH * DISPATCH_THREADS) {
        const uint4 *from = (const uint4 *)token + i;
        uint4 vectors[DEPTH];

        for (int d = 0; d < DEPTH; d++)
            vectors[d] = __ldcs(from + d * DISPATCH_THREADS);
        for (uint32_t left = choices; left; left &= left - 1) {
            uint4 *to = (uint4 *)&rank.outbox->rows[__shfl_sync(~0u, row, __ffs(left) - 1)] + i;

            for (int d = 0; d < DEPTH; d++)
                to[d * DISPATCH_THREADS] = vectors[d];
        }
        for (int d = 0; in_ring && d < DEPTH; d++)
            discard(from + d * DISPATCH_THREADS);
    }
}

/* Lays the peer's token out for those of our experts that it has chosen. */
static __device__ void receive_token(const Rank &rank, int peer, int token)
{
    const uint64_t nth = rank.state->taken[peer][blockIdx.x];
    const int row = row_of(rank, peer, token);
    const bool in_ring = peer != rank.me;

    if (__syncthreads_or(is_lost(rank, peer)) || !vote(row >= 0))
        return;
    if (in_ring) {
        if (threadIdx.x == DISPATCH_THREADS - 1)
            move_head(rank, peer, nth);
        if (!await_row<HAUL_BLOCK>(rank, peer, nth))
            return;
        if (!threadIdx.x)
            rank.state->taken[peer][blockIdx.x] = nth + 1;
    }
    spread(rank, in_ring ? slot(rank, peer, nth) : &rank.outbox->tokens[token], in_ring, row);
}

/* blockIdx.y is the peer. Sending needs no counts, so it may overlap the kernel that makes them. */
__global__ void __launch_bounds__(DISPATCH_THREADS, CHANNELS_PER_SM *RANKS)
    dispatch(const __grid_constant__ Ranks ranks)
{
    const Rank &rank = ranks.at[blockIdx.z];
    const int peer = blockIdx.y;

    for (int token = blockIdx.x; token < TOKENS; token += gridDim.x) {
        if (peer != rank.me)
            send_token(rank, peer, token);
#if __CUDA_ARCH__ >= 900
        cudaGridDependencySynchronize();
#endif
        receive_token(rank, peer, token);
        __syncthreads();
    }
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

/* Sends our experts' rows for each peer's token back. The first warp lists them, and all put them.
 */
static __device__ void return_rows(const Rank &rank, int token)
{
    __shared__ struct {
        int peer;
        const Row *to, *from;
    } list[RANKS * TOP_K];
    __shared__ int length;
    const int warp = threadIdx.x / 32, peer = threadIdx.x / TOP_K;
    uint32_t going = 0;

    if (!warp) {
        const uint64_t sent = rank.state->sent[peer][blockIdx.x];
        const int row = row_of(rank, peer, token);
        const bool lost = is_lost(rank, peer), ours = row >= 0 && peer != rank.me;
        const uint64_t nth = sent + votes_before(vote(ours));
        const bool failed = vote(lost || (ours && !await_room<HAUL_THREAD>(rank, peer, nth)));
        const uint32_t all = __ballot_sync(~0u, ours && !failed);

        going = vote(ours && !failed);
        if (ours && !failed)
            list[__popc(all & ((1u << threadIdx.x) - 1))] = {peer, slot(rank, rank.me, nth),
                                                             &rank.outbox->rows[row]};
        if (!threadIdx.x)
            length = __popc(all);
        __syncwarp();
        if (threadIdx.x % TOP_K == 0)
            rank.state->sent[peer][blockIdx.x] = sent + __popc(going);
    }
    __syncthreads();
    for (int i = warp; i < length; i += COMBINE_THREADS / 32)
        went_well(rank, list[i].peer,
                  haul_put<HAUL_WARP>(rank.team, list[i].peer, place_of(rank.inbox, list[i].to),
                                      place_of(rank.outbox, list[i].from), sizeof(Row),
                                      rank.put_flags[list[i].peer]));
    __syncthreads();
    if (going && threadIdx.x % TOP_K == 0)
        went_well(rank, peer,
                  haul_signal<HAUL_THREAD>(rank.team, peer, our_tail(rank), __popc(going),
                                           rank.put_flags[peer]));
}

/* What one of a token's choices adds to its sum. */
struct Term {
    const Row *row; /* or NULL, if its rank is lost */
    float weight;
    bool in_ring;
};

/* Waits for the rows of our token, and lists them. One warp calls it. */
static __device__ void await_terms(const Rank &rank, int token, Term *terms)
{
    const int peer = threadIdx.x % 32 / TOP_K, k = threadIdx.x % TOP_K;
    const uint64_t taken = rank.state->taken[peer][blockIdx.x];
    const bool comes = goes_to(rank, peer, token), in_ring = peer != rank.me;
    const uint32_t coming = vote(comes && in_ring);
    const uint64_t nth = taken + votes_before(coming);
    const Row *row =
        in_ring ? slot(rank, peer, nth) : &rank.outbox->rows[max(0, row_of(rank, peer, token))];
    const float weight = rank.state->gating.weights[token * TOP_K + k];
    const bool lost = is_lost(rank, peer);

    __syncwarp();
    if (coming && !k && !lost) {
        move_head(rank, peer, taken);
        rank.state->taken[peer][blockIdx.x] = taken + __popc(coming);
    }
    __syncwarp();
    if (comes)
        terms[k] = {!lost && (!in_ring || await_row<HAUL_THREAD>(rank, peer, nth)) ? row : nullptr,
                    weight, in_ring};
}

/* Returns the weighted sum of TOP_K vectors, each of eight bfloat16 values. */
static __device__ uint4 weigh(const uint4 (&vectors)[TOP_K], const Term *terms)
{
    __nv_bfloat162 pairs[4];

    for (int pair = 0; pair < 4; pair++) {
        float2 sums = {};

        for (int k = 0; k < TOP_K; k++) {
            float2 values = __bfloat1622float2(((const __nv_bfloat162 *)&vectors[k])[pair]);

            sums = {fmaf(terms[k].weight, values.x, sums.x),
                    fmaf(terms[k].weight, values.y, sums.y)};
        }
        pairs[pair] = __float22bfloat162_rn(sums);
    }

    uint4 sums;

    memcpy(&sums, pairs, sizeof(sums));
    return sums;
}

/* Sums our token's rows, straight from the rings. */
static __device__ void sum_token(const Rank &rank, int token)
{
    __shared__ Term terms[TOP_K];
    Result *result = &rank.state->result;

    /* The first warp is still signalling. */
    if (threadIdx.x / 32 == 1)
        await_terms(rank, token, terms);
    __syncthreads();
#pragma unroll 1
    for (int i = threadIdx.x; i < ROW_VECTORS; i += COMBINE_THREADS) {
        uint4 vectors[TOP_K] = {};

        for (int k = 0; k < TOP_K; k++)
            if (terms[k].row)
                vectors[k] = __ldcs((const uint4 *)terms[k].row + i);
        __stcs((uint4 *)&result->tokens[token] + i, weigh(vectors, terms));
        for (int k = 0; k < TOP_K; k++)
            if (terms[k].row && terms[k].in_ring)
                discard((const uint4 *)terms[k].row + i);
    }

    const uint32_t left_out = vote(!terms[threadIdx.x % TOP_K].row);

    if (!threadIdx.x)
        result->left_out[token] = (uint8_t)left_out;
}

/* Each rank's experts answer for all ranks' tokens, with the offsets kept from dispatch. */
__global__ void __launch_bounds__(COMBINE_THREADS, CHANNELS_PER_SM)
    combine(const __grid_constant__ Ranks ranks)
{
    const Rank &rank = ranks.at[blockIdx.z];

    for (int token = blockIdx.x; token < TOKENS; token += gridDim.x) {
        return_rows(rank, token);
        sum_token(rank, token);
    }
}

#endif
