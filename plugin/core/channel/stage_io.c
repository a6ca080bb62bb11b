/* Copies between memory and a pipe's streams, picking up where the pipe last ran dry or full. */
#include "plugin/core/channel/stage_io.h"

/* The most that one step moves each way, so that the session's lock is never held for long. */
#define STEP_BYTES (256 * HW_KIB)
#define PIECES 512
#define RUNS 128
/* A smaller payload, or one of smaller blocks, costs less to copy than to lend. */
#define MIN_ZCOPY (64 * HW_KIB)
#define MIN_ZCOPY_BLOCK (4 * HW_KIB)

static inline bool next_span(struct hw_walk *walk, uint64_t max, struct hw_span *span)
{
    struct hw_cursor *at = &walk->cursor;

    if (!at->left)
        return false;
    *span = (struct hw_span){walk->spans->address + at->offset, walk->spans->length - at->offset};
    if (span->length > max) {
        span->length = max;
        at->offset += max;
    } else {
        walk->spans++;
        at->offset = 0;
    }
    at->left -= span->length;
    return true;
}

static inline bool next_local(struct hw_walk *walk, uint64_t max, struct hw_span *span)
{
    const struct hw_rows *rows = walk->cursor.plan->local_rows;
    struct hw_seg seg;

    if (rows && walk->cursor.left)
        seg = hw_cursor_next_rows(&walk->cursor, rows, max, 1).first;
    else if (!hw_cursor_next(&walk->cursor, max, &seg))
        return false;
    *span = (struct hw_span){seg.local, seg.length};
    return true;
}

size_t hw_walk_pieces(struct hw_walk *walk, struct hw_span *buffer, bool gather,
                      struct hw_piece *pieces, size_t most)
{
    struct hw_walk at = *walk;
    struct hw_span room = *buffer;
    struct hw_span span;
    size_t count = 0;

    while (count < most && room.length &&
           (at.spans ? next_span(&at, room.length, &span) : next_local(&at, room.length, &span))) {
        pieces[count++] = gather ? (struct hw_piece){room.address, span.address, span.length}
                                 : (struct hw_piece){span.address, room.address, span.length};
        room.address += span.length;
        room.length -= span.length;
    }
    *walk = at;
    *buffer = room;
    return count;
}

static void hand_back(struct hw_io *io, struct hw_flow *flow)
{
    const struct hw_pipe_ops *pipe = io->lane->pipe;

    if (flow->used)
        (flow == &io->out ? pipe->commit : pipe->consume)(io->lane, flow->used);
    flow->used = 0;
    flow->span.length = 0;
}

/* Asks the lane for more memory if the flow has none. False if there is none to work on now. */
static bool refill(struct hw_io *io, struct hw_flow *flow)
{
    const struct hw_pipe_ops *pipe = io->lane->pipe;
    size_t length = 0;

    if (flow->span.length)
        return true;
    if (flow->position >= flow->limit)
        return false;

    const void *bytes =
        flow == &io->out ? pipe->reserve(io->lane, &length) : pipe->peek(io->lane, &length);

    flow->span = (struct hw_span){(uintptr_t)bytes, bytes ? length : 0};
    return flow->span.length;
}

/* Counts `length` bytes as moved. The caller has advanced the flow's stretch by as many. */
static void account(struct hw_io *io, struct hw_flow *flow, size_t length)
{
    flow->used += length;
    flow->position += length;
    if (!flow->span.length)
        hand_back(io, flow);
}

static bool pass_bytes(struct hw_io *io, struct hw_flow *flow, uint8_t *data, size_t length)
{
    while (flow->done < length) {
        if (!refill(io, flow))
            return false;

        size_t now = hw_min(length - flow->done, flow->span.length);
        void *span = hw_pointer(flow->span.address);

        if (data && flow == &io->in)
            memcpy(data + flow->done, span, now);
        else if (data)
            memcpy(span, data + flow->done, now);
        else if (flow == &io->out)
            memset(span, 0, now);
        flow->done += now;
        flow->span.address += now;
        flow->span.length -= now;
        account(io, flow, now);
    }
    flow->done = 0;
    return true;
}

bool hw_io_has_room(struct hw_io *io)
{
    return refill(io, &io->out);
}

bool hw_io_put(struct hw_io *io, const void *data, size_t length)
{
    return pass_bytes(io, &io->out, (uint8_t *)data, length);
}

bool hw_io_get(struct hw_io *io, void *data, size_t length)
{
    return pass_bytes(io, &io->in, data, length);
}

/* Without memory for the list of pieces, the payload is copied. */
static bool begin_zcopy(struct hw_io *io, struct hw_flow *flow, struct hw_walk *walk,
                        enum hw_copy_mode mode)
{
    struct hw_walk at = *walk;
    struct hw_span span;

    if (!io->lane->pipe->zcopy_post ||
        at.cursor.left < hw_max(MIN_ZCOPY, at.segments * MIN_ZCOPY_BLOCK) ||
        !hw_array_reserve(&flow->pieces, at.segments, sizeof(struct iovec)))
        return false;
    flow->zcopy = (struct hw_zcopy){flow->pieces.items, 0, at.cursor.left, flow == &io->out,
                                    mode == HW_COPY_STREAMING};
    while (at.spans ? next_span(&at, UINT64_MAX, &span) : next_local(&at, UINT64_MAX, &span)) {
        HW_ASSERT(flow->zcopy.count < at.segments);
        flow->zcopy.pieces[flow->zcopy.count++] =
            (struct iovec){hw_pointer(span.address), span.length};
    }
    hand_back(io, flow);
    flow->zcopy_walk = walk;
    io->has_zcopy = true;
    return true;
}

static void end_zcopy(struct hw_flow *flow)
{
    flow->position += flow->zcopy_walk->cursor.left - flow->zcopy.left;
    flow->zcopy_walk->cursor.left = flow->zcopy.left;
    flow->zcopy_walk = NULL;
}

static bool post_zcopy(struct hw_io *io, struct hw_flow *flow)
{
    if (!io->lane->pipe->zcopy_post(io->lane, &flow->zcopy))
        return false;
    /* What moved before this step is not this step's work, so the next payload can begin in it. */
    if (!io->has_zcopy)
        flow->limit += flow->zcopy_walk->cursor.left;
    end_zcopy(flow);
    return true;
}

void hw_io_cancel_zcopy(struct hw_io *io, const struct hw_walk *walk)
{
    struct hw_flow *flow = io->out.zcopy_walk == walk ? &io->out : &io->in;

    if (flow->zcopy_walk != walk)
        return;
    io->lane->pipe->zcopy_cancel(io->lane, &flow->zcopy);
    end_zcopy(flow);
}

void hw_io_pause(struct hw_io *io)
{
    struct hw_flow *flow = &io->in;
    struct hw_walk *walk = flow->zcopy_walk;
    struct hw_span span;

    if (!walk)
        return;
    io->lane->pipe->zcopy_cancel(io->lane, &flow->zcopy);
    flow->position += walk->cursor.left - flow->zcopy.left;
    flow->zcopy_walk = NULL;
    while (walk->cursor.left > flow->zcopy.left)
        (walk->spans ? next_span : next_local)(walk, walk->cursor.left - flow->zcopy.left, &span);
}

/* As hw_walk_pieces(), for a walk over rows. */
static size_t list_runs(struct hw_cursor *at, struct hw_span *buffer, bool gather,
                        struct hw_strided runs[RUNS])
{
    size_t count = 0;

    while (count < RUNS && buffer->length && at->left) {
        struct hw_row_run run =
            hw_cursor_next_rows(at, at->plan->local_rows, buffer->length, UINT64_MAX);

        run.first.remote = buffer->address;
        runs[count++] = hw_row_run_copy(run, gather);
        buffer->address += run.count * run.first.length;
        buffer->length -= run.count * run.first.length;
    }
    return count;
}

/* Copies the walk's next bytes to or from the flow's stretch, and returns how many. */
static uint64_t copy_some(struct hw_io *io, struct hw_flow *flow, struct hw_walk *walk,
                          enum hw_copy_mode mode)
{
    struct hw_piece pieces[PIECES];
    struct hw_strided runs[RUNS];
    const bool gather = flow == &io->out;
    const bool has_rows = !walk->spans && walk->cursor.plan->local_rows;
    const uint64_t before = walk->cursor.left;
    const size_t count = has_rows ? list_runs(&walk->cursor, &flow->span, gather, runs)
                                  : hw_walk_pieces(walk, &flow->span, gather, pieces, PIECES);
    const uint64_t bytes = before - walk->cursor.left;
    const bool timed =
        gather && bytes >= HW_STORES_MIN_FILL && io->lane->flags & HW_LANE_READ_IN_PLACE;
    const int64_t start = timed ? hw_now() : 0;

    if (timed)
        mode = hw_stores_mode(&io->stores);
    if (has_rows)
        hw_copy_strided(runs, count, mode);
    else
        hw_copy(pieces, count, mode);
    if (timed)
        hw_stores_record(&io->stores, (double)(hw_now() - start) / (double)bytes);
    return bytes;
}

static bool pass_walk(struct hw_io *io, struct hw_flow *flow, struct hw_walk *walk,
                      enum hw_copy_mode mode)
{
    if (flow->zcopy_walk || begin_zcopy(io, flow, walk, mode))
        return post_zcopy(io, flow);
    while (walk->cursor.left) {
        if (!refill(io, flow))
            return false;
        account(io, flow, copy_some(io, flow, walk, mode));
    }
    return true;
}

bool hw_io_gather(struct hw_io *io, struct hw_walk *walk)
{
    return pass_walk(io, &io->out, walk, HW_COPY_CACHED);
}

bool hw_io_scatter(struct hw_io *io, struct hw_walk *walk, enum hw_copy_mode mode)
{
    return pass_walk(io, &io->in, walk, mode);
}

void hw_io_clear(struct hw_io *io, bool restart)
{
    hw_array_free(&io->out.pieces);
    hw_array_free(&io->in.pieces);
    if (restart)
        io->out = io->in = (struct hw_flow){0};
}

void hw_io_begin(struct hw_io *io)
{
    io->has_zcopy = false;
    io->out.limit = io->out.position + STEP_BYTES;
    io->in.limit = io->in.position + STEP_BYTES;
}

void hw_io_end(struct hw_io *io)
{
    hand_back(io, &io->out);
    hand_back(io, &io->in);
    if (io->lane->pipe->flush)
        io->lane->pipe->flush(io->lane);
}
