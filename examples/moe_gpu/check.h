/* Makes up a round's tokens and gating, and checks its result against a plain computation. */
#ifndef MOE_CHECK_H
#define MOE_CHECK_H

#include <algorithm>
#include <numeric>
#include <random>

#include "layout.h"

struct Input {
    Row tokens[TOKENS];
    Gating gating;
};

/* Makes a rank's tokens and their choices of experts. Equal arguments give equal input. */
static void make_input(int rank, int round, Input *input)
{
    std::mt19937 random(round * RANKS + rank);
    uint16_t experts[EXPERTS];

    std::iota(experts, experts + EXPERTS, 0);
    for (int token = 0; token < TOKENS; token++) {
        for (__nv_bfloat16 &value : input->tokens[token].values)
            value = __float2bfloat16((float)(random() % 4001) / 1000 - 2);
        std::shuffle(experts, experts + EXPERTS, random);
        /* The hardest case for the rings: all of a token's experts are on one rank. */
        if (token == round)
            std::partition(experts, experts + EXPERTS, [](int e) { return e < RANK_EXPERTS; });
        for (int k = 0; k < TOP_K; k++) {
            input->gating.experts[token * TOP_K + k] = experts[k];
            input->gating.weights[token * TOP_K + k] = (float)(1 + random() % 100) / 400;
        }
    }
}

/* Only the experts of a lost rank may be left out. */
static long count_wrong(const Input &input, bool with_experts, const Result &result)
{
    long wrong = 0;

    for (int token = 0; token < TOKENS; token++) {
        float sums[VALUES] = {};

        for (int choice = token * TOP_K; choice < (token + 1) * TOP_K; choice++) {
            const int expert = input.gating.experts[choice], rank = expert / RANK_EXPERTS;

            if (result.lost[rank] && result.left_out[token] >> choice % TOP_K & 1)
                continue;
            for (int i = 0; i < VALUES; i++) {
                __nv_bfloat16 value = input.tokens[token].values[i];

                sums[i] = fmaf(input.gating.weights[choice],
                               __bfloat162float(with_experts ? run_expert(expert, value) : value),
                               sums[i]);
            }
        }
        for (int i = 0; i < VALUES; i++)
            wrong += __bfloat162float(__float2bfloat16(sums[i])) !=
                     __bfloat162float(result.tokens[token].values[i]);
    }
    return wrong;
}

#endif
