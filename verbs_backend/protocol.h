/* What two verbs engines say to each other. docs/formats.md has the layouts. */
#ifndef HV_PROTOCOL_H
#define HV_PROTOCOL_H

#include <stdint.h>

/* Messages over the link start with one of these. Unknown ones are ignored. */
enum hv_message {
    HV_RAILS = 1,   /* the sender's rails; the target answers with its own */
    HV_OFFER = 2,   /* the initiator's end of a rail pair */
    HV_ACCEPT = 3,  /* the target's end, which is ready to receive */
    HV_STOPPED = 4, /* the sender's end is gone, and this is what had reached it */
    HV_RING_ASK = 5,
    HV_RING_GRANT = 6,
    HV_RING_IDLE = 7,   /* the sender asks to free both rings */
    HV_RING_ANSWER = 8, /* whether the receiver has freed its own */
    /* 9 to 12 repeat HV_RING_ASK to HV_RING_ANSWER, for the pipe of the lane "gpu-ring". */
    HV_STAGING_ASK = 13,
    HV_STAGING_GRANT = 14,
    HV_STAGING_DROP = 15,
    HV_FULL = 16,  /* the target has too many queue pairs to take an optional offer */
    HV_RENEW = 17, /* the target has a rail that only a new connection can use */
};

#define HV_NEXT_PIPE_MESSAGES 4

/* The top three bits of a write's immediate data. Unknown ones are ignored. */
enum hv_immediate {
    HV_PROBE = 0,     /* the rail pair works */
    HV_CHUNK = 1,     /* its number << 20 | its length */
    HV_CREDIT = 2,    /* how many chunks have been read */
    HV_SIGNAL = 3,    /* HV_SIGNAL_FRESH | its slot */
    HV_REPLY = 4,     /* -status << 8 | the slot */
    HV_GPU_CHUNK = 5, /* as HV_CHUNK, for the pipe of the lane "gpu-ring" */
    HV_GPU_CREDIT = 6,
};

#define HV_KIND_SHIFT 29
#define HV_VALUE_MASK ((1u << HV_KIND_SHIFT) - 1)
#define HV_LENGTH_BITS 20
#define HV_SIGNAL_FRESH 0x100 /* the slot holds a new signal; else its last one is repeated */

#define HV_MAX_PAIRS 128
#define HV_SIGNAL_SLOTS 32 /* signals in flight */
#define HV_MAX_CHUNKS 32   /* chunks in flight, each way */
#define HV_STOPPED_RECORD                                                                          \
    (5 * HV_SIGNAL_SLOTS + 16) /* bytes that say what had arrived                                  \
                                */
#define HV_STAGING_SLOTS 2
#define HV_STAGING_SLOT_SIZE (UINT64_C(8) << 20)
#define HV_CHUNK_ALIGN 64
#define HV_MIN_RING 16384
#define HV_MAX_RING (4u << 20)

/* A signal as the initiator writes it to a signal slot, at the start of a queue pair's page. */
struct hv_signal {
    uint64_t region;
    uint64_t address;
    uint64_t value;
    uint64_t add;
};

/* Returns the immediate data for a kind and its value, in host byte order. */
static inline uint32_t hv_immediate(enum hv_immediate kind, uint32_t value)
{
    return (uint32_t)kind << HV_KIND_SHIFT | (value & HV_VALUE_MASK);
}

#endif
