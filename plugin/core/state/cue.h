/*
 * A cue ties a stream or a graph to one request after another. Each request is a round: a posted
 * transfer (see initiator/layers.h), or the expectation of a peer's (see hw_round_expect()).
 */
#ifndef HW_STATE_CUE_H
#define HW_STATE_CUE_H

#include <pthread.h>
#include <stdatomic.h>

#include "plugin/base/handle.h"
#include "plugin/core/wire/protocol.h"
#include "plugin/gpu/gpu.h"

struct hw_session;

/*
 * One request of a cue. While it is pending, only its transfer or its counter's waiter changes it,
 * apart from `cancelled`.
 */
struct hw_round {
    struct hw_cue *cue; /* it has a reference while the round is pending */
    struct hw_cue_slot *slot;
    uint32_t number;
    uint32_t arrived; /* how many layers are complete */
    int64_t deadline; /* by when the next layer must have arrived */
    haul_xfer_t xfer; /* or 0; under the cue's lock */
    atomic_bool cancelled;
    atomic_int status;
    char reason[HW_REASON_SIZE];
};

struct hw_cue {
    struct hw_object object;
    struct hw_agent *agent;
    uint32_t layers;
    int64_t timeout_ns;
    uint64_t status_address;

    pthread_mutex_t lock;
    struct hw_gpu_sync_buffer *sync_buffer; /* NULL once it is closed */
    bool closing;
    uint32_t last; /* the number of the latest round, or 0 */
    struct hw_round rounds[HW_CUE_ROUNDS];
};

/*
 * Begins the cue's next round, to which later work in the stream belongs. `xfer` may be 0. Takes
 * the cue's lock. Returns HAUL_ELIMIT if too many rounds are open.
 */
int hw_round_begin(struct hw_cue *cue, void *stream, haul_xfer_t xfer, struct hw_round **round);

/* Returns how many layers the stream has released in this round. It needs no lock. */
uint32_t hw_round_released(const struct hw_round *round);

/*
 * Fails if the round was cancelled, or its next layer is overdue. `what` goes into the message
 * after "layer N". It needs no lock.
 */
int hw_round_check(const struct hw_round *round, const char *what);

/*
 * Lets the stream's waits for the first `layers` go on, and restarts the round's timeout. It needs
 * no lock.
 */
void hw_round_advance(struct hw_round *round, uint32_t layers);

/*
 * Ends the round with that status, and lets all of the stream's waits go on. Another thread may
 * reuse the round at once. It needs no lock.
 */
void hw_round_end(struct hw_round *round, int status, const char *reason);

/*
 * Has the loop follow a round in which a peer writes: layer i has arrived once the counter exceeds
 * `base` + i. The round fails if `session`, which may be NULL, is lost. After an error here the
 * round has ended too.
 */
int hw_round_expect(struct hw_round *round, struct hw_session *session, const void *counter,
                    uint64_t base);

#endif
