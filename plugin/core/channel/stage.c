/* What both ends of staging do alike. */
#include "plugin/core/channel/stage.h"

#include "plugin/base/error.h"
#include "plugin/core/channel/stage_io.h"
#include "plugin/gpu/gpu.h"

bool hw_stage_stop(struct hw_stage *stage)
{
    bool stopped = true;

    for (; stage; stage = stage->next)
        stopped &= stage->role->stop(stage);
    return stopped;
}

void hw_stage_free(struct hw_stage *stage)
{
    for (struct hw_stage *next; stage; stage = next) {
        next = stage->next;
        hw_io_clear(&stage->io, false);
        stage->role->free(stage);
    }
}

static bool step(struct hw_stage *stage)
{
    struct hw_io *io = &stage->io;

    /* Most steps find nothing, and their length adds to every message's latency. */
    if (stage->session->is_initiator && !stage->role->is_busy(stage)) {
        io->lane->wanted &= io->lane->standby;
        return false;
    }
    stage->worked = false;
    if (stage->restarts != io->lane->restarts) {
        if (!stage->role->restart(stage))
            return false;
        hw_io_clear(io, true);
        stage->restarts = io->lane->restarts;
    }

    uint64_t before = io->in.position + io->out.position;

    hw_io_begin(io);
    stage->role->step(stage);
    hw_io_end(io);
    return stage->worked || io->has_zcopy || io->in.position + io->out.position != before;
}

bool hw_stage_step(struct hw_stage *stage)
{
    bool worked = false;

    HW_ASSERT_LOCKED(stage->session);
    for (; stage; stage = stage->next)
        worked |= step(stage);
    return worked;
}

int64_t hw_stage_next_timeout(const struct hw_stage *stage)
{
    uint64_t next_timeout = HW_SLEEP_FOREVER;

    for (; stage; stage = stage->next)
        if (stage->running)
            next_timeout = hw_min(next_timeout, (uint64_t)hw_gpu_poll_interval(stage->launched_at));
    return (int64_t)next_timeout;
}

bool hw_stage_is_busy(const struct hw_stage *stage)
{
    while (stage && !stage->role->is_busy(stage))
        stage = stage->next;
    return stage;
}

void hw_stage_trim(struct hw_stage *stage)
{
    for (; stage; stage = stage->next) {
        hw_io_clear(&stage->io, false);
        stage->role->trim(stage);
    }
}

bool hw_stage_violation(struct hw_stage *stage, const char *what)
{
    hw_conn_fail(stage->io.lane->conn, hw_fail(HAUL_EIO, "the peer sent a malformed %s", what));
    return false;
}
