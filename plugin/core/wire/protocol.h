/* The frames that core sends over a link. docs/formats.md has their layouts. */
#ifndef HW_WIRE_PROTOCOL_H
#define HW_WIRE_PROTOCOL_H

#include "notify/frame.h"
#include "plugin/base/error.h"

enum hw_frame_type {
    /* Sent by either end. */
    HW_FRAME_NOTIFY = NT_FRAME_USER,
    HW_FRAME_CREDIT,
    HW_FRAME_CONN,
    HW_FRAME_CONN_CLOSE,
    /* Sent by the initiator. */
    HW_FRAME_FINISH = 32,
    HW_FRAME_FAILED,
    HW_FRAME_KEY_ASK,
    HW_FRAME_REVOKE_ACK,
    HW_FRAME_SUBSCRIBE,
    HW_FRAME_GRANT_ASK = 48,
    HW_FRAME_CHECK,
    HW_FRAME_DEADLINE,
    HW_FRAME_PROOFS,
    /* Sent by the target. */
    HW_FRAME_FINISH_ACK = 64,
    HW_FRAME_KEY,
    HW_FRAME_REVOKE,
    HW_FRAME_PUBLISH,
    HW_FRAME_SYNCED,
    HW_FRAME_FINISHES_DONE,
    HW_FRAME_GRANT = 80,
    HW_FRAME_CHECKED = 83,
    HW_FRAME_DEADLINE_ASK,
    HW_FRAME_PROOFS_ACK,
};

/* The flags in the first byte of HW_FRAME_FINISH: what the target does after a transfer's data. */
enum {
    HW_FINISH_ADD = 1 << 0,
    HW_FINISH_SET = 1 << 1,
    HW_FINISH_NOTIFY = 1 << 2,
    HW_FINISH_FLUSH = 1 << 3,
    HW_FINISH_ACK = 1 << 4,
    HW_FINISH_LEASE = 1 << 5, /* before all else, check a lease */
};

#define HW_FINISH_HEAD 37 /* the most bytes of HW_FRAME_FINISH that precede its message */
#define HW_REASON_SIZE 256
#define HW_HEAD_SIZE 320 /* holds the fixed fields of any frame */

/* A flag of HW_FRAME_KEY: the owner can replace the memory behind the key. */
#define HW_KEY_MOVABLE 1

/* What HW_FRAME_REVOKE takes back. */
enum hw_revoke_scope {
    HW_REVOKE_REGION,
    HW_REVOKE_LEASE,
    HW_REVOKE_PROOF, /* the proof for a region that is gone; see blob.h */
    HW_REVOKE_BLOBS, /* all that the peer has loaded; the link ends here */
};

/* In a revocation, the id that stands for all of the target's regions. */
#define HW_ALL_REGIONS 0

/* Why a region is revoked. After any but the first, the initiator may ask for new keys. */
enum hw_revoke_cause { HW_DEREGISTERED, HW_SUSPENDED, HW_REMAPPED };

/*
 * Returns whether epoch `a` is earlier than `b`. An epoch counts a session's revocations, and may
 * wrap around.
 */
static inline bool hw_epoch_before(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) < 0;
}

/* Writes an outcome: a status, and a reason that is empty unless the status is negative. */
static inline void hw_put_outcome(struct hw_writer *out, int status, const char *reason)
{
    hw_put_int(out, (uint32_t)status, 4);
    hw_put_text(out, status < 0 ? reason : "");
}

/* Reads what hw_put_outcome() wrote. Stores the reason, and returns the status. */
static inline int hw_get_outcome(struct hw_reader *in, char reason[HW_REASON_SIZE])
{
    int status = hw_status_from_wire(hw_get_int(in, 4));

    hw_get_text(in, reason);
    return status;
}

#endif
