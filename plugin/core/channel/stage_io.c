/* Copies between memory and a pipe's streams, picking up where the pipe last ran dry or full. */
#include "plugin/core/channel/stage_io.h"

/* The most that one step moves each way, so that the session's lock is never held for long. */
#define STEP_BYTES (256 * HW_KIB)
#define PIECES 512
#define RUNS 128
/*
 * A smaller payload, or one of smaller blocks, costs less to copy than to pass as a zero-copy
 * operation.
 */
#define MIN_ZCOPY (64 * HW_KIB)
#define MIN_ZCOPY_BLOCK (4 * HW_KIB)

static inline bool next_span(struct hw_iov_iter *iter, uint64_t max, struct hw_span *span)
{
    struct hw_cursor *at = &iter->cursor;

    if (!at->left)
        return false;
    *span = (struct hw_span){iter->spans->address + at->offset, iter->spans->length - at->offset};
    if (span->length > max) {
        span->length = max;
        at->offset += max;
    } else {
        iter->spans++;
        at->offset = 0;
    }
    at->left -= span->length;
    return true;
}

static inline bool next_local(struct hw_iov_iter *iter, uint64_t max, struct hw_span *span)
{
    const struct hw_rows *rows = iter->cursor.plan->local_rows;
    struct hw_seg seg;

    if (rows && iter->cursor.left)
        seg = hw_cursor_next_rows(&iter->cursor, rows, max, 1).first;
    else if (!hw_cursor_next(&iter->cursor, max, &seg))
        return false;
    *span = (struct hw_span){seg.local, seg.length};
    return true;
}

size_t hw_iov_iter_pieces(struct hw_iov_iter *iter, struct hw_span *buffer, bool gather,
                          struct hw_piece *pieces, size_t most)
{
    struct hw_iov_iter at = *iter;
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
    *iter = at;
    *buffer = room;
    return count;
}

static void return_span(struct hw_io *io, struct hw_io_dir *dir)
{
    const struct hw_pipe_ops *pipe = io->lane->pipe;

    if (dir->used)
        (dir == &io->out ? pipe->commit : pipe->consume)(io->lane, dir->used);
    dir->used = 0;
    dir->span.length = 0;
}

/* Asks the lane for more memory if this direction has none. False if there is none to work on now.
 */
static bool refill(struct hw_io *io, struct hw_io_dir *dir)
{
    const struct hw_pipe_ops *pipe = io->lane->pipe;
    size_t length = 0;

    if (dir->span.length)
        return true;
    if (dir->position >= dir->limit)
        return false;

    const void *bytes =
        dir == &io->out ? pipe->reserve(io->lane, &length) : pipe->peek(io->lane, &length);

    dir->span = (struct hw_span){(uintptr_t)bytes, bytes ? length : 0};
    return dir->span.length;
}

/* Counts `length` bytes as moved. The caller has advanced the direction's span by as many. */
static void account(struct hw_io *io, struct hw_io_dir *dir, size_t length)
{
    dir->used += length;
    dir->position += length;
    if (!dir->span.length)
        return_span(io, dir);
}

static bool pass_bytes(struct hw_io *io, struct hw_io_dir *dir, uint8_t *data, size_t length)
{
    while (dir->done < length) {
        if (!refill(io, dir))
            return false;

        size_t now = hw_min(length - dir->done, dir->span.length);
        void *span = hw_pointer(dir->span.address);

        if (data && dir == &io->in)
            memcpy(data + dir->done, span, now);
        else if (data)
            memcpy(span, data + dir->done, now);
        else if (dir == &io->out)
            memset(span, 0, now);
        dir->done += now;
        dir->span.address += now;
        dir->span.length -= now;
        account(io, dir, now);
    }
    dir->done = 0;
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
static bool begin_zcopy(struct hw_io *io, struct hw_io_dir *dir, struct hw_iov_iter *iter,
                        enum hw_copy_mode mode)
{
    struct hw_iov_iter at = *iter;
    struct hw_span span;

    if (!io->lane->pipe->zcopy_post ||
        at.cursor.left < hw_max(MIN_ZCOPY, at.segments * MIN_ZCOPY_BLOCK) ||
        !hw_array_reserve(&dir->pieces, at.segments, sizeof(struct iovec)))
        return false;
    dir->zcopy = (struct hw_zcopy){dir->pieces.items, 0, at.cursor.left, dir == &io->out,
                                   mode == HW_COPY_STREAMING};
    while (at.spans ? next_span(&at, UINT64_MAX, &span) : next_local(&at, UINT64_MAX, &span)) {
        HW_ASSERT(dir->zcopy.count < at.segments);
        dir->zcopy.pieces[dir->zcopy.count++] =
            (struct iovec){hw_pointer(span.address), span.length};
    }
    return_span(io, dir);
    dir->zcopy_iter = iter;
    io->has_zcopy = true;
    return true;
}

static void end_zcopy(struct hw_io_dir *dir)
{
    dir->position += dir->zcopy_iter->cursor.left - dir->zcopy.left;
    dir->zcopy_iter->cursor.left = dir->zcopy.left;
    dir->zcopy_iter = NULL;
}

static bool post_zcopy(struct hw_io *io, struct hw_io_dir *dir)
{
    if (!io->lane->pipe->zcopy_post(io->lane, &dir->zcopy))
        return false;
    /* What moved before this step is not this step's work, so the next payload can begin in it. */
    if (!io->has_zcopy)
        dir->limit += dir->zcopy_iter->cursor.left;
    end_zcopy(dir);
    return true;
}

void hw_io_cancel_zcopy(struct hw_io *io, const struct hw_iov_iter *iter)
{
    struct hw_io_dir *dir = io->out.zcopy_iter == iter ? &io->out : &io->in;

    if (dir->zcopy_iter != iter)
        return;
    io->lane->pipe->zcopy_cancel(io->lane, &dir->zcopy);
    end_zcopy(dir);
}

void hw_io_pause(struct hw_io *io)
{
    struct hw_io_dir *dir = &io->in;
    struct hw_iov_iter *iter = dir->zcopy_iter;
    struct hw_span span;

    if (!iter)
        return;
    io->lane->pipe->zcopy_cancel(io->lane, &dir->zcopy);
    dir->position += iter->cursor.left - dir->zcopy.left;
    dir->zcopy_iter = NULL;
    while (iter->cursor.left > dir->zcopy.left)
        (iter->spans ? next_span : next_local)(iter, iter->cursor.left - dir->zcopy.left, &span);
}

/* As hw_iov_iter_pieces(), for an iterator over rows. */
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

/* Copies the iterator's next bytes to or from the direction's span, and returns how many. */
static uint64_t copy_some(struct hw_io *io, struct hw_io_dir *dir, struct hw_iov_iter *iter,
                          enum hw_copy_mode mode)
{
    struct hw_piece pieces[PIECES];
    struct hw_strided runs[RUNS];
    const bool gather = dir == &io->out;
    const bool has_rows = !iter->spans && iter->cursor.plan->local_rows;
    const uint64_t before = iter->cursor.left;
    const size_t count = has_rows ? list_runs(&iter->cursor, &dir->span, gather, runs)
                                  : hw_iov_iter_pieces(iter, &dir->span, gather, pieces, PIECES);
    const uint64_t bytes = before - iter->cursor.left;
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

static bool pass_iter(struct hw_io *io, struct hw_io_dir *dir, struct hw_iov_iter *iter,
                      enum hw_copy_mode mode)
{
    if (dir->zcopy_iter || begin_zcopy(io, dir, iter, mode))
        return post_zcopy(io, dir);
    while (iter->cursor.left) {
        if (!refill(io, dir))
            return false;
        account(io, dir, copy_some(io, dir, iter, mode));
    }
    return true;
}

bool hw_io_gather(struct hw_io *io, struct hw_iov_iter *iter)
{
    return pass_iter(io, &io->out, iter, HW_COPY_CACHED);
}

bool hw_io_scatter(struct hw_io *io, struct hw_iov_iter *iter, enum hw_copy_mode mode)
{
    return pass_iter(io, &io->in, iter, mode);
}

void hw_io_clear(struct hw_io *io, bool restart)
{
    hw_array_free(&io->out.pieces);
    hw_array_free(&io->in.pieces);
    if (restart)
        io->out = io->in = (struct hw_io_dir){0};
}

void hw_io_begin(struct hw_io *io)
{
    io->has_zcopy = false;
    io->out.limit = io->out.position + STEP_BYTES;
    io->in.limit = io->in.position + STEP_BYTES;
}

void hw_io_end(struct hw_io *io)
{
    return_span(io, &io->out);
    return_span(io, &io->in);
    if (io->lane->pipe->flush)
        io->lane->pipe->flush(io->lane);
}
