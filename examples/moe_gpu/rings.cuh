/*
 * The rings between ranks. blockIdx.x is the channel. A sender waits for the ring's head, puts rows
 * and adds to its tail. A peer that fails is noted in Result::lost and left out.
 */
#ifndef MOE_RINGS_CUH
#define MOE_RINGS_CUH

#include "layout.h"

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

/* Returns the slot of the nth row that a rank sends in this channel. It is the same in each inbox.
 */
static __device__ Row *slot(const Rank &rank, int sender, uint64_t nth)
{
    return &rank.inbox->rings[sender][blockIdx.x][nth % SLOTS];
}

/* Returns the place of our ring's tail at a peer. */
static __device__ haul_place our_tail(const Rank &rank)
{
    return place_of(rank.inbox, &rank.inbox->tails[rank.me][blockIdx.x]);
}

/* Waits until our ring at the peer has room for the nth row. Returns false if the peer is lost. */
template <haul_scope scope>
static __device__ bool await_room(const Rank &rank, int peer, uint64_t nth)
{
    const uint64_t *head = &rank.inbox->heads[peer][blockIdx.x].value;

    return nth < SLOTS ||
           went_well(rank, peer, haul_wait<scope>(rank.team, peer, head, nth + 1 - SLOTS));
}

/* Waits until the peer's nth row is in its ring here. Returns false if the peer is lost. */
template <haul_scope scope>
static __device__ bool await_row(const Rank &rank, int peer, uint64_t nth)
{
    const uint64_t *tail = &rank.inbox->tails[peer][blockIdx.x].value;

    return went_well(rank, peer, haul_wait<scope>(rank.team, peer, tail, nth + 1));
}

/*
 * Tells the peer how many rows we have taken from its ring. One thread calls it, just before the
 * block waits for more: then it delays nothing.
 */
static __device__ void move_head(const Rank &rank, int peer, uint64_t taken)
{
    const haul_place head = place_of(rank.inbox, &rank.inbox->heads[rank.me][blockIdx.x]);

    went_well(rank, peer,
              haul_signal<HAUL_THREAD>(rank.team, peer, head, taken,
                                       rank.put_flags[peer] | HAUL_PUT_SET));
}

/*
 * Spares the L2 cache writing a part of a slot to memory. Each thread of a warp names the vector
 * that it has read, and those lie in a row.
 */
static __device__ void discard(const uint4 *vector)
{
#if __CUDA_ARCH__ >= 800
    __syncwarp();
    if ((uintptr_t)vector % 128 == 0)
        asm volatile("discard.global.L2 [%0], 128;" ::"l"(vector) : "memory");
#endif
}

#endif
