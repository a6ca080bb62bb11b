/*
 * A pipe. Each direction has a ring at the sender and one at the receiver, both set up on first
 * use. Numbered chunks are written from one to the same place in the other, over any rail pair, and
 * the receiver puts them back in order. A chunk stays in the sender's ring until it has been read.
 */
#ifndef HV_PIPE_H
#define HV_PIPE_H

#include "verbs_backend/memory/buffers.h"
#include "verbs_backend/pair/pair.h"

/* The pipes of the lanes "staged" and "gpu-ring". */
enum { HV_HOST_PIPE, HV_GPU_PIPE, HV_PIPES };

struct hv_ring {
    struct hv_buffer *buffer;
    uint8_t *data; /* NULL until the buffer is made */
    uint32_t size; /* a power of two, the same on both ends; the buffer may be larger */
};

struct hv_chunk {
    uint32_t offset;
    uint32_t length;
    uint8_t pair;
};

enum hv_ring_state { HV_RING_NONE, HV_RING_WANTED, HV_RING_ASKED, HV_RING_OPEN, HV_RING_CLOSING };

/* Chunk numbers wrap. A chunk's entry and its bit are at its number modulo HV_MAX_CHUNKS. */
struct hv_pipe {
    struct hw_lane lane;
    struct hv_conn *conn;
    unsigned index;
    struct hv_sender {
        enum hv_ring_state state;
        struct hv_ring ring;
        uint64_t remote;
        struct hv_keys *keys;
        uint32_t offset;   /* where the next chunk starts */
        uint32_t used;     /* bytes of the ring, with padding */
        uint32_t next;     /* the number of the next chunk */
        uint32_t credited; /* the peer has read all chunks before this one */
        uint32_t unsent;   /* a bit for each chunk that waits for a rail pair */
        struct hv_chunk chunks[HV_MAX_CHUNKS];
    } out;
    struct hv_receiver {
        struct hv_ring ring;
        uint32_t asked;  /* the size that the sender has asked for, until it is granted */
        uint32_t offset; /* where chunk `next` starts */
        uint32_t taken;  /* bytes of that chunk that core has read */
        uint32_t next;
        uint32_t arrived; /* a bit for each chunk that is here and unread */
        uint32_t lengths[HV_MAX_CHUNKS];
        uint32_t owed_chunks; /* read since the last credit */
        uint32_t owed_bytes;
        bool credit_due;
    } in;
};

extern const struct hw_pipe_ops hv_pipe_ops;

/* pipe.c */
/* Sends what had to wait. True if it did. */
bool hv_pipe_progress(struct hv_pipe *pipe);
void hv_chunk_arrived(struct hv_pipe *pipe, uint32_t value);
void hv_credit_arrived(struct hv_pipe *pipe, uint32_t value);
void hv_pipe_recover(struct hv_pipe *pipe, struct hv_pair *pair, struct hw_reader *in);

/* pipe_setup.c */
/* These two are false until the engine has a buffer for the ring. */
bool hv_ring_ask(struct hv_pipe *pipe);
bool hv_ring_grant(struct hv_pipe *pipe);
void hv_ring_idle(struct hv_pipe *pipe);
int hv_ring_message(struct hv_pipe *pipe, enum hv_message type, struct hw_reader *in);
void hv_rings_free(struct hv_pipe *pipe);

#endif
