/*
 * What the two ends of staging share. docs/formats.md has the layout of the streams. Each function
 * that takes a stage or its `io` needs the session's lock.
 */
#ifndef HW_CHANNEL_STAGE_IO_H
#define HW_CHANNEL_STAGE_IO_H

#include "plugin/core/channel/stage_stores.h"
#include "plugin/core/state/session.h"

struct hw_stage;

/* Limits of the protocol. */
#define HW_STAGE_MAX_PAYLOAD (16 * HW_MIB)
#define HW_STAGE_MAX_RANGES (1u << 20)
#define HW_STAGE_MAX_SERIALS 4096 /* of requests that are unanswered at once */

enum {
    HW_REQUEST_STREAMING = 1, /* the transfer is far larger than a cache: store past it */
    HW_REQUEST_PAGED = 2,     /* see stage_pages.h */
    HW_REQUEST_ROWS = 4,      /* it is paged, and has inner dimensions */
    HW_REQUEST_LEASE = 8,     /* the 64-bit id of a lease comes before the spans */
};

/*
 * What the initiator sends for each batch. After it come `range_count` spans, then `finish_length`
 * bytes of the body of HW_FRAME_FINISH, and for a write the padding and the payload.
 */
struct hw_request {
    uint8_t op; /* enum haul_op */
    uint8_t flags;
    uint8_t slot; /* of the staging buffer, if the lane has one */
    uint8_t reserved;
    uint32_t range_count;
    uint32_t epoch; /* the last revocation that the initiator had heard of */
    uint32_t sm_budget;
    uint64_t bytes; /* of the payload */
    uint32_t finish_length;
    /*
     * Not 0 for a request with a finish on a pipe that restarts. That finish begins with the 64-bit
     * position up to which the target must first have read the link.
     */
    uint32_t serial;
};

/* On the wire, a length of 0 makes `address` the id of the region for the ranges after it. */
struct hw_span {
    uint64_t address;
    uint64_t length;
};

/*
 * What the target sends back. A write gets one answer, whose `payload` is 0. A read first gets one
 * whose `payload` is its length, then the padding and the bytes, and then a last answer like a
 * write's. A last answer with a negative status is followed by HW_REASON_SIZE bytes of reason.
 */
struct hw_answer {
    uint32_t status;
    uint32_t payload;
};

/*
 * Returns how many bytes precede a payload at that position of the stream, to start it on a cache
 * line.
 */
static inline size_t hw_stage_padding(uint64_t position, uint64_t payload)
{
    return payload < HW_KIB ? 0 : -position % HW_CACHE_LINE;
}

/* This end's memory for one payload: a list of spans, or if that is NULL a cursor's local side. */
struct hw_iov_iter {
    struct hw_cursor cursor; /* its `left` and `offset` also count the way through `spans` */
    const struct hw_span *spans;
    uint64_t segments; /* how many it had at its start */
};

/* Returns an iterator over `count` spans that hold `bytes` in all. */
static inline struct hw_iov_iter hw_iov_iter_spans(const struct hw_span *spans, uint64_t count,
                                                   uint64_t bytes)
{
    return (struct hw_iov_iter){{.left = bytes}, spans, count};
}

/*
 * Returns an iterator over a cursor's local side. `segments` counts those of both sides together,
 * and one side alone may have fewer.
 */
static inline struct hw_iov_iter hw_iov_iter_cursor(struct hw_cursor at, uint64_t segments)
{
    const struct hw_rows *rows = at.plan->local_rows;

    return (struct hw_iov_iter){at, NULL, rows ? hw_cursor_rows(&at, rows) : segments};
}

/*
 * Lists the copies between the iterator's next bytes and `buffer`, at most `most`, and advances
 * both. With `gather` they go into the buffer. Returns how many there are.
 */
size_t hw_iov_iter_pieces(struct hw_iov_iter *iter, struct hw_span *buffer, bool gather,
                          struct hw_piece *pieces, size_t most);

/* One direction of a pipe. */
struct hw_io_dir {
    struct hw_span span; /* what is left of the memory that the lane last gave */
    size_t used;         /* bytes of it that are not yet committed or consumed */
    uint64_t position;   /* bytes since the start of the stream */
    uint64_t limit;      /* the position at which this step stops */
    size_t done;         /* bytes so far of the hw_io_put() or hw_io_get() that is under way */
    struct hw_iov_iter *zcopy_iter; /* the iterator whose rest the pipe has as `zcopy`, or NULL */
    struct hw_zcopy zcopy;
    struct hw_array pieces; /* the zero-copy operation's */
};

struct hw_io {
    struct hw_lane *lane;
    struct hw_io_dir out;
    struct hw_io_dir in;
    struct hw_stores stores;
    bool has_zcopy; /* in this step */
};

/*
 * Writes `length` bytes to the pipe, or zeros for NULL `data`. Returns true when all are written.
 * Until then, repeat it with the same arguments.
 */
bool hw_io_put(struct hw_io *io, const void *data, size_t length);

/*
 * Reads `length` bytes from the pipe, and discards them for NULL `data`. Returns true when all are
 * read. Until then, repeat it with the same arguments.
 */
bool hw_io_get(struct hw_io *io, void *data, size_t length);

/*
 * Writes the iterator's memory to the pipe. Returns true when all is written. Until then, repeat it
 * with the same iterator.
 */
bool hw_io_gather(struct hw_io *io, struct hw_iov_iter *iter);

/*
 * Reads from the pipe into the iterator's memory. Returns true when all is read. Until then, repeat
 * it with the same arguments.
 */
bool hw_io_scatter(struct hw_io *io, struct hw_iov_iter *iter, enum hw_copy_mode mode);

/*
 * Cancels the pipe's zero-copy operation on the iterator's memory, if there is one. Only the
 * iterator's count of bytes is good afterwards.
 */
void hw_io_cancel_zcopy(struct hw_io *io, const struct hw_iov_iter *iter);

/*
 * Cancels the pipe's zero-copy receive, if there is one. Repeating the scatter goes on where it
 * stopped.
 */
void hw_io_pause(struct hw_io *io);

/*
 * Frees buffers, and with `restart` goes to the start of both streams. The pipe must have no
 * zero-copy operation.
 */
void hw_io_clear(struct hw_io *io, bool restart);

/* Returns whether the next put would send at least one byte. */
bool hw_io_has_room(struct hw_io *io);

/* Begins a step: sets the limit on how many bytes it moves. */
void hw_io_begin(struct hw_io *io);

/* Ends a step: hands the bytes that it has written and read to the lane. */
void hw_io_end(struct hw_io *io);

/*
 * A bounce buffer holds a payload of GPU memory in one piece. It is pinned memory, or a slot of the
 * lane's staging buffer.
 */
struct hw_bounce {
    struct hw_gpu_packer *packer;
    /* If set, it copies in place of the packer: both the memory and the buffer are host memory. */
    struct hw_lane *copier;
    bool host_staging;
    bool pinned; /* the caller sets it: the GPU copies for host memory */
    struct hw_span span;
    bool running;

    /*
     * For the initiator of a lane with hw_staging_ops.carry. That lane carries a write's bytes
     * after the GPU has gathered them, and a read's before it scatters them.
     */
    struct hw_lane *carrier;
    int peer_device; /* the caller sets it before hw_bounce_get() */
    unsigned slot;
    bool gather;
    bool carrying;
    struct hw_iov_iter iter; /* once the copier has started: the memory after its share */
    uint32_t sm_budget;
};

/* Returns whether hw_bounce_get() has given it a buffer. */
static inline bool hw_bounce_is_held(const struct hw_bounce *bounce)
{
    return bounce->packer || bounce->copier;
}

/*
 * Takes a buffer for `bytes` of that GPU's memory. Returns HAUL_OK, an error, or HAUL_PENDING while
 * the staging buffer is being set up.
 */
int hw_bounce_get(struct hw_stage *stage, struct hw_bounce *bounce, int device, uint64_t bytes,
                  unsigned slot);

/*
 * Starts the GPU on copying the iterator's memory into the bounce buffer, or without `gather` out
 * of it. Returns HAUL_OK or an error.
 */
int hw_bounce_start(struct hw_stage *stage, struct hw_bounce *bounce, struct hw_iov_iter iter,
                    bool gather, uint32_t sm_budget);

/* Returns HAUL_PENDING while the GPU copies, and then the copy's status. */
int hw_bounce_poll(struct hw_stage *stage, struct hw_bounce *bounce);
/* Gives the buffer back, if there is one. The GPU must have finished with it. */
void hw_bounce_put(struct hw_bounce *bounce);

/* What differs between the ends. The operations are as in stage.h. `trim` needs an idle stage. */
struct hw_stage_role {
    void (*step)(struct hw_stage *stage);
    bool (*is_busy)(const struct hw_stage *stage);
    bool (*stop)(struct hw_stage *stage);
    /* The pipe has begun anew. Called until it is true, and no step is made before that. */
    bool (*restart)(struct hw_stage *stage);
    void (*trim)(struct hw_stage *stage);
    void (*free)(struct hw_stage *stage);
};

/* The first member of each end's state. */
struct hw_stage {
    const struct hw_stage_role *role;
    struct hw_session *session;
    struct hw_stage *next; /* that of the lane's sibling */
    struct hw_io io;
    uint32_t restarts;   /* of the pipe, that it has followed */
    unsigned running;    /* how many bounce buffers the GPU is copying */
    int64_t launched_at; /* when the latest of those copies began */
    bool worked;         /* this step has done something other than move bytes */
};

/* Returns whether the stage's lane has a staging buffer. */
static inline bool hw_stage_has_slots(const struct hw_stage *stage)
{
    return stage->io.lane->slots;
}

#endif
