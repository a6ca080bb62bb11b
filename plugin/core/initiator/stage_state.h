/* The state of the initiator's end of staging, which stage_initiator.c and stage_pick.c share. */
#ifndef HW_INITIATOR_STAGE_STATE_H
#define HW_INITIATOR_STAGE_STATE_H

#include "plugin/core/channel/stage.h"
#include "plugin/core/initiator/pipe_count.h"

/*
 * The load is what the batches in a stage weigh together, each at least MIN_LOAD. It bounds how
 * long a cancel, or a small transfer behind a large one, waits. These limits hold on a short path.
 * On a long one, a stage takes its share of the lane's window if that is more.
 */
#define MAX_LOAD (8 * HW_MIB)
#define MIN_LOAD (32 * HW_KIB)

/* One batch on its way through the stage. */
struct job {
    TAILQ_ENTRY(job) entry;
    struct hw_inflight *inflight; /* NULL once it was abandoned */
    uint64_t bytes;
    uint64_t load;
    uint64_t passed; /* the load that has gone ahead of it for a higher priority */
    struct hw_window_stamp stamp;
    struct hw_bounce bounce;
    unsigned slot;
    uint32_t serial; /* see hw_request */
    bool begun;      /* the target may have seen it, perhaps before the pipe restarted */
    bool bounced;
    bool has_payload; /* it is a read, and its bytes have come */
    int status;       /* while unsent: HAUL_OK once it may leave */
};

TAILQ_HEAD(jobs, job);

struct initiator_end {
    struct hw_stage stage;
    struct initiator_end *first; /* of the chain. Its next two members serve the whole lane */
    struct hw_window window;     /* counts load as bytes */
    struct hw_pipe_count pipe_count;

    struct jobs unsent;
    struct jobs sent;
    struct jobs landing; /* answered reads that the GPU still scatters */
    struct jobs spare;
    unsigned count;
    uint64_t load;
    unsigned slots;       /* the staging buffer's slots that are in use, as bits */
    unsigned write_slots; /* likewise those whose latest batch was a write */
    uint32_t serial;      /* the last that was given out */

    /* How far the first job of `unsent` has gone into the pipe. */
    enum { SEND_NOTHING, SEND_PREAMBLE, SEND_PAYLOAD } sending;
    struct hw_array preamble;
    struct hw_iov_iter out;

    /* How far the answer to the first job of `sent` has come. */
    enum {
        RECEIVE_ANSWER,
        RECEIVE_PADDING,
        RECEIVE_DESTINATION,
        RECEIVE_PAYLOAD,
        RECEIVE_REASON
    } receiving;
    struct hw_answer answer;
    size_t padding;
    struct hw_iov_iter in;
    char reason[HW_REASON_SIZE];
};

/* Returns whether the stage's peer may be on another host. It needs no lock. */
static inline bool crosses_network(const struct hw_stage *stage)
{
    return !stage->io.lane->conn->engine->ops->same_host_only;
}

#endif
