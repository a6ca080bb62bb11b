/* A toy mixture of experts. Its values are unsigned integers, so sums are exact in any order. */
#ifndef EXAMPLE_MOE_MODEL_H
#define EXAMPLE_MOE_MODEL_H

#include <stdint.h>

#define MAX_RANKS 16
#define STEPS 3
#define MAX_TOKENS 64 /* of one rank in one step */
#define HIDDEN 1792   /* 7 KiB */
#define RANK_EXPERTS 4
#define TOP_K 3

struct token {
    uint32_t experts[TOP_K]; /* expert e lives on rank e / RANK_EXPERTS */
    uint32_t weights[TOP_K];
    uint32_t values[HIDDEN];
};

/* Batches are full, nearly empty or empty, as in a server. The last two leave channels empty. */
static inline int token_count(int rank, int step)
{
    static const int counts[] = {MAX_TOKENS, 5, MAX_TOKENS - 7, 0};

    return counts[(rank + step) % 4];
}

/* Returns a pseudo-random number below `bound`. */
static inline uint32_t draw(uint64_t *state, uint32_t bound)
{
    *state = *state * UINT64_C(6364136223846793005) + 1;
    return (*state >> 33) % bound;
}

/* Any process can make any token, so that the result can be checked without an exchange. */
static inline void make_token(struct token *token, int ranks, int rank, int step, int index)
{
    uint64_t state = (step * MAX_RANKS + rank) * MAX_TOKENS + index + 1;
    uint32_t experts = ranks * RANK_EXPERTS, expert;

    for (int i = 0; i < HIDDEN; i++)
        token->values[i] = draw(&state, UINT32_MAX);
    expert = draw(&state, experts);
    for (int k = 0; k < TOP_K; k++) {
        /* The hops add up to less than a full circle, so the experts differ. */
        expert = (expert + 1 + draw(&state, experts / TOP_K)) % experts;
        token->experts[k] = expert;
        token->weights[k] = 1 + draw(&state, 8);
    }
}

/* The weighted sum of the token's experts that live on ranks [first, last], for one value. */
static inline uint32_t run_experts(const struct token *token, int i, int first, int last)
{
    uint32_t sum = 0;

    for (int k = 0; k < TOP_K; k++) {
        int expert = (int)token->experts[k], home = expert / RANK_EXPERTS;

        if (home >= first && home <= last)
            sum += token->weights[k] * (token->values[i] * (expert + 2) + expert + i);
    }
    return sum;
}

#endif
