/*
 * Chooses the stores that fill a ring which another CPU reads. If the two share a cache, ordinary
 * stores are the faster. If not, each must first take its line back from the reader, and streaming
 * stores are twice as fast. Threads move, and a guest cannot see its host's caches, so now and then
 * one fill uses the other kind and is timed against the fill before it.
 */
#ifndef HW_CHANNEL_STAGE_STORES_H
#define HW_CHANNEL_STAGE_STORES_H

#include <stdbool.h>

#include "plugin/base/copy.h"

/* A shorter fill is part of a small transfer, or too short to time. */
#define HW_STORES_MIN_FILL (16u << 10)
/* A prime, so that trials do not keep meeting one part of the ring or of a request. */
#define HW_STORES_PERIOD 61
/* A lone cached fill among streamed ones is up to a quarter slower even within one cache. */
#define HW_STORES_MARGIN 1.5
#define HW_STORES_MAX_VOTES 3

/* What has been learnt about one ring. It starts as zeros. */
struct hw_stores {
    unsigned fills;    /* of the ring since the last trial */
    unsigned votes;    /* how many of the recent trials favoured streaming */
    double usual_cost; /* of the last fill that was no trial */
};

/* Returns whether the next fill tries the kind of stores that is not the usual one. */
static inline bool hw_stores_on_trial(const struct hw_stores *stores)
{
    return stores->fills == HW_STORES_PERIOD - 1;
}

/* Returns the kind of stores for the next fill. */
static inline enum hw_copy_mode hw_stores_mode(const struct hw_stores *stores)
{
    bool streaming = stores->votes > HW_STORES_MAX_VOTES / 2;

    return streaming != hw_stores_on_trial(stores) ? HW_COPY_STREAMING : HW_COPY_CACHED;
}

/* Learns from a fill that took `cost` nanoseconds for each byte. Call it after each. */
static inline void hw_stores_record(struct hw_stores *stores, double cost)
{
    if (!hw_stores_on_trial(stores)) {
        stores->usual_cost = cost;
        stores->fills++;
        return;
    }

    bool tried_streaming = hw_stores_mode(stores) == HW_COPY_STREAMING;
    double streamed = tried_streaming ? cost : stores->usual_cost;
    double cached = tried_streaming ? stores->usual_cost : cost;

    if (cached > streamed * HW_STORES_MARGIN)
        stores->votes += stores->votes < HW_STORES_MAX_VOTES;
    else
        stores->votes -= stores->votes > 0;
    stores->fills = 0;
}

#endif
