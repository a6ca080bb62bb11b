/* Sets up a ring each way in one piece of shared memory, and moves bytes through them. */
#include "local_backend/pipe.h"

#include <sys/mman.h>

#include "plugin/base/error.h"
#include "plugin/base/sys.h"
#include "plugin/base/text.h"
#include "plugin/base/wire.h"

/*
 * The memory holds the counters, then the initiator's ring, then the target's. The counters get
 * this much, so that the rings start on a page whatever its size.
 */
#define HEAD_SIZE (64 * HW_KIB)
/* More than a core's own cache, so the writer seldom has to take lines from the reader's. */
#define RING_SIZE (2 * HW_MIB)
#define MIN_RING_SIZE (64 * HW_KIB)
#define MAX_RING_SIZE (64 * HW_MIB)
/* Each end publishes its position this often, so that the two work at the same time. */
#define SPAN_SIZE (64 * HW_KIB)

enum message_type { OFFER = 1, ACCEPT = 2, REFUSE = 3 };

static struct local_pipe *pipe_of(struct hw_lane *lane)
{
    return HW_CONTAINER(lane, struct local_pipe, lane);
}

static size_t mapping_size(uint64_t ring_size)
{
    return HEAD_SIZE + 2 * ring_size;
}

static void attach(struct local_pipe *pipe, uint64_t ring_size)
{
    struct hw_ring_shared *counters = pipe->mapping;
    uint8_t *data = (uint8_t *)pipe->mapping + HEAD_SIZE;
    size_t out = !pipe->lane.conn->initiator;
    size_t in = !out;

    pipe->out = (struct hw_ring){counters + out, data + out * ring_size, ring_size};
    pipe->in = (struct hw_ring){counters + in, data + in * ring_size, ring_size};
    pipe->trimmed = 0;
    madvise(pipe->mapping, mapping_size(ring_size), MADV_DONTFORK);
}

void local_pipe_unmap(struct hw_lane *lane)
{
    struct local_pipe *pipe = pipe_of(lane);

    if (pipe->mapping)
        munmap(pipe->mapping, mapping_size(pipe->out.size));
    pipe->mapping = NULL;
    pipe->offered = false;
}

/* Refuses the lane with hw_error() as the reason, and wakes core to choose another. */
static void refuse(struct local_pipe *pipe)
{
    local_pipe_unmap(&pipe->lane);
    hw_text_clean(pipe->why, sizeof(pipe->why), hw_error(), strlen(hw_error()));
    pipe->lane.refused = pipe->why;
    hw_conn_wake(pipe->lane.conn);
}

static int send_message(struct local_pipe *pipe, enum message_type type, int fd)
{
    uint8_t data[2 + 256];
    struct hw_writer out = hw_writer_on(data, sizeof(data));

    hw_put_int(&out, LOCAL_PIPE_MESSAGE, 1);
    hw_put_int(&out, type, 1);
    if (type == OFFER)
        hw_put_int(&out, pipe->out.size, 8);
    else if (type == REFUSE)
        hw_put_text(&out, hw_error());
    return local_send(&pipe->lane, &(struct hw_msg){data, out.used, &fd, type == OFFER});
}

static void offer(struct local_pipe *pipe)
{
    int fd;
    int status = hw_shm_create("haulway-ring", mapping_size(RING_SIZE), &fd, &pipe->mapping);

    if (!status) {
        attach(pipe, RING_SIZE);
        pipe->offered = true;
        status = send_message(pipe, OFFER, fd);
        hw_fd_close(&fd);
    }
    if (status)
        refuse(pipe);
}

static int take_offer(struct local_pipe *pipe, uint64_t ring_size, int fd)
{
    int status;

    if (ring_size < MIN_RING_SIZE || ring_size > MAX_RING_SIZE || (ring_size & (ring_size - 1)))
        status = hw_fail(HAUL_EIO, "its size is not supported");
    else
        status = hw_shm_map(fd, 0, mapping_size(ring_size), &pipe->mapping);
    if (!status)
        attach(pipe, ring_size);
    return send_message(pipe, status ? REFUSE : ACCEPT, -1);
}

int local_pipe_message(struct hw_lane *lane, const struct hw_msg *message)
{
    struct local_pipe *pipe = pipe_of(lane);
    struct hw_reader in = hw_reader_on(message->data, message->length);
    uint64_t owner = hw_get_int(&in, 1);
    uint64_t type = hw_get_int(&in, 1);
    char reason[256];

    if (owner != LOCAL_PIPE_MESSAGE || type > REFUSE)
        return HAUL_OK;
    if (type == OFFER && !lane->conn->initiator && !pipe->mapping)
        return take_offer(pipe, hw_get_int(&in, 8), message->fd_count ? message->fds[0] : -1);
    if (type < ACCEPT || !pipe->offered)
        return hw_fail(HAUL_EIO, "the peer sent a message about the ring out of turn");
    pipe->offered = false;
    if (type == REFUSE) {
        hw_get_text(&in, reason);
        hw_set_error("the peer cannot map the ring: %s", reason);
        refuse(pipe);
    } else {
        hw_conn_wake(lane->conn);
    }
    return HAUL_OK;
}

/* Spans end on cache lines, so that the two ends do not work on one line at once. */
static size_t rest_of_span(const struct hw_ring *ring)
{
    return SPAN_SIZE - ring->position % HW_CACHE_LINE;
}

/* No byte goes in before the target has the ring, so that after a refusal none is lost. */
void *local_pipe_reserve(struct hw_lane *lane, size_t *length)
{
    struct local_pipe *pipe = pipe_of(lane);

    if (pipe->mapping && !pipe->offered)
        return hw_ring_reserve(&pipe->out, rest_of_span(&pipe->out), length);
    if (!pipe->mapping && lane->conn->initiator && !lane->refused)
        offer(pipe);
    *length = 0;
    return NULL;
}

void local_pipe_commit(struct hw_lane *lane, size_t length)
{
    hw_ring_commit(&pipe_of(lane)->out, length);
    hw_conn_kick(lane->conn);
}

const void *local_pipe_peek(struct hw_lane *lane, size_t *length)
{
    struct local_pipe *pipe = pipe_of(lane);

    *length = 0;
    return pipe->mapping ? hw_ring_peek(&pipe->in, rest_of_span(&pipe->in), length) : NULL;
}

void local_pipe_consume(struct hw_lane *lane, size_t length)
{
    struct hw_ring *in = &pipe_of(lane)->in;
    uint64_t before = in->position;

    hw_ring_consume(in, length);
    /* A writer waits only on a full ring, so it can wait until a whole span is free. */
    if (before / SPAN_SIZE != in->position / SPAN_SIZE)
        hw_conn_kick(lane->conn);
}

void local_pipe_idle(struct hw_lane *lane)
{
    struct local_pipe *pipe = pipe_of(lane);

    /* The shortage may be over: let the next transfer try again. */
    if (lane->refused == pipe->why)
        lane->refused = NULL;
    /* Only a ring's writer can know that it stays empty, so each end frees its own. */
    if (pipe->mapping && pipe->trimmed != pipe->out.position && hw_ring_drained(&pipe->out)) {
        madvise(pipe->out.data, pipe->out.size, MADV_REMOVE);
        pipe->trimmed = pipe->out.position;
    }
}
