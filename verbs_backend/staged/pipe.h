/*
 * A pipe over RDMA writes. Each direction has a ring at the sender and one at the receiver, both
 * set up on first use. The sender writes numbered chunks from its ring to the same offset in the
 * receiver's, over any rail pair, and the receiver reads them in order. A chunk stays in the
 * sender's ring until a credit says that it has been read, so that it can be sent again.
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

/* The operations of both pipes. */
extern const struct hw_pipe_ops hv_pipe_ops;

/* ---- pipe.c ---- */

/*
 * Goes on with setting up the rings, and sends the credits and chunks that had to wait. The caller
 * holds the connection's lock. Returns true if it did any work.
 */
bool hv_pipe_progress(struct hv_pipe *pipe);

/*
 * Records the chunk that the immediate data `value` announces. A malformed one fails the
 * connection. The caller holds the connection's lock.
 */
void hv_chunk_arrived(struct hv_pipe *pipe, uint32_t value);

/*
 * Frees the room of all chunks before number `value`, which the peer has read. The caller holds the
 * connection's lock.
 */
void hv_credit_arrived(struct hv_pipe *pipe, uint32_t value);

/*
 * Reads from the peer's HV_STOPPED which chunks it has, and queues those that were lost with `pair`
 * to be sent again. The caller holds the connection's lock.
 */
void hv_pipe_recover(struct hv_pipe *pipe, struct hv_pair *pair, struct hw_reader *in);

/* ---- pipe_setup.c ---- */

/*
 * Takes a buffer for the sender's ring, and asks the peer for a matching one. The caller holds the
 * connection's lock. Returns false while the buffer is being made, or if that has failed the
 * connection.
 */
bool hv_ring_ask(struct hv_pipe *pipe);

/*
 * Takes a buffer for the ring that the peer has asked for, and sends its address and keys. The
 * caller holds the connection's lock. Returns false while the buffer is being made, or if that has
 * failed the connection.
 */
bool hv_ring_grant(struct hv_pipe *pipe);

/*
 * Proposes to the peer that both free the rings of our outgoing stream, unless a chunk is still in
 * flight. The caller holds the connection's lock.
 */
void hv_ring_idle(struct hv_pipe *pipe);

/*
 * Handles a message from HV_RING_ASK to HV_RING_ANSWER. The caller holds the connection's lock.
 * Returns a status, which is HAUL_EIO for a malformed message.
 */
int hv_ring_message(struct hv_pipe *pipe, enum hv_message type, struct hw_reader *in);

/*
 * Returns both rings of a closed connection's pipe to the pool. The caller holds the connection's
 * lock.
 */
void hv_rings_free(struct hv_pipe *pipe);

#endif
