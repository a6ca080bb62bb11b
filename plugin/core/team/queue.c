/*
 * Turns commands into ordinary transfers. The puts of several command batches move at once. A
 * command batch's signals wait for its puts and for all earlier command batches, so a failure lets
 * no later signal through.
 */
#include "plugin/core/team/queue.h"

#include <inttypes.h>

#include "plugin/base/error.h"
#include "plugin/core/entry/post.h"

struct command {
    unsigned kind;
    uint32_t remote;
    uint32_t local;
    uint64_t to;
    uint64_t from; /* or a signal's value */
    uint64_t length;
};

void hw_member_fail(struct hw_member *member, int status)
{
    member->broken = true;
    hw_session_lock(member->access.session);
    hw_team_access_revoke(&member->access, status);
    hw_session_unlock(member->access.session);
}

/* False until all words of the next command are there. */
static bool read_command(const struct hw_member *member, uint64_t depth, struct command *out)
{
    const uint64_t *slot = member->commands[member->taken & (depth - 1)].words;
    const uint64_t lap = member->taken & depth ? 0 : HAUL_COMMAND_LAP;
    uint64_t words[4];

    for (size_t i = 0; i < HW_COUNT(words); i++) {
        words[i] = __atomic_load_n(&slot[i], __ATOMIC_ACQUIRE) ^ lap;
        if (words[i] & HAUL_COMMAND_LAP)
            return false;
    }
    *out = (struct command){
        words[0] & 0xff, words[0] >> 8 & 0xffffff,        words[0] >> 32 & 0xffffff,
        words[1],        words[2] | words[0] >> 56 << 63, words[3]};
    return true;
}

static bool locate(const struct haul_span *spans, uint32_t count, uint32_t index, uint64_t offset,
                   uint64_t length, uint64_t *address)
{
    if (index >= count || !hw_within(offset, length, 0, spans[index].length))
        return false;
    *address = spans[index].address + offset;
    return true;
}

static int out_of_range(const struct hw_member *member, const char *side, uint32_t span,
                        uint64_t offset, uint64_t length)
{
    return hw_fail(HAUL_ERANGE,
                   "command %" PRIu64 ": %" PRIu64 "+%" PRIu64 " is not within %s span %u",
                   member->taken, offset, length, side, span);
}

/* Kernels have checked the ranges, but one that goes astray can write anything here. */
static int take_put(const struct hw_team *team, const struct hw_member *member,
                    const struct command *put, struct haul_block *block)
{
    const struct haul_device_team *handle = &team->handle;

    block->length = put->length;
    if (!locate(member->spans, handle->remote_count, put->remote, put->to, put->length,
                &block->remote))
        return out_of_range(member, "remote", put->remote, put->to, put->length);
    if (put->kind == HAUL_COMMAND_PUT_COPIED && put->length <= HAUL_COMMAND_PAYLOAD)
        block->local =
            member->payloads + (member->taken & (handle->depth - 1)) * HAUL_COMMAND_PAYLOAD;
    else if (put->kind == HAUL_COMMAND_PUT_COPIED && put->length <= HAUL_LARGE_PAYLOAD &&
             member->large_payloads)
        block->local =
            member->large_payloads + member->taken % HAUL_LARGE_PAYLOADS * HAUL_LARGE_PAYLOAD;
    else if (put->kind != HAUL_COMMAND_PUT || !locate(team->spans, handle->local_count, put->local,
                                                      put->from, put->length, &block->local))
        return out_of_range(member, "local", put->local, put->from, put->length);
    return HAUL_OK;
}

/* HAUL_PENDING if the command batch has no room for it. */
static int take_signal(const struct hw_team *team, const struct hw_member *member,
                       const struct command *command, struct hw_cmd_batch *cmd_batch)
{
    struct hw_team_signal *signal = cmd_batch->signals;
    uint64_t address;

    if (!locate(member->spans, team->handle.remote_count, command->remote, command->to,
                sizeof(uint64_t), &address))
        return out_of_range(member, "remote", command->remote, command->to, sizeof(uint64_t));
    while (signal < cmd_batch->signals + cmd_batch->signal_count && signal->address != address)
        signal++;
    if (signal == cmd_batch->signals + HW_TEAM_COUNTERS)
        return HAUL_PENDING;
    if (signal == cmd_batch->signals + cmd_batch->signal_count)
        cmd_batch->signals[cmd_batch->signal_count++] = (struct hw_team_signal){address};
    signal->sets |= command->kind == HAUL_COMMAND_SET;
    signal->value = command->from + (command->kind == HAUL_COMMAND_SET ? 0 : signal->value);
    return HAUL_OK;
}

/* Posts the first `count` of the team's blocks, and `signal` unless that is NULL. */
static int post(struct hw_team *team, struct hw_member *member, uint64_t count,
                const struct hw_team_signal *signal, struct hw_xfer **xfer)
{
    struct haul_xfer_params params = team->xfer_params;
    struct haul_post_params post_params = {0};

    params.blocks = team->blocks;
    params.block_count = count;
    if (signal)
        post_params = (struct haul_post_params){.flags = signal->sets ? HAUL_POST_SIGNAL_SET
                                                                      : HAUL_POST_SIGNAL_ADD,
                                                .signal_address = signal->address,
                                                .signal_value = signal->value};

    int status =
        hw_xfer_prepare_within(member->access.session, &params, &member->access.allowed, xfer);

    if (!status)
        status = hw_xfer_post(*xfer, &post_params);
    return status < 0 ? status : HAUL_OK;
}

static struct hw_cmd_batch *cmd_batch_at(struct hw_member *member, unsigned position)
{
    return &member->cmd_batches[(member->first_cmd_batch + position) % HW_TEAM_CMD_BATCHES];
}

static int take_cmd_batch(struct hw_team *team, struct hw_member *member)
{
    struct hw_cmd_batch *cmd_batch = cmd_batch_at(member, member->cmd_batch_count);
    const uint64_t first = member->taken;
    /* So that kernels get room again before the whole queue has been sent. */
    const uint64_t most = team->handle.depth / HW_TEAM_CMD_BATCHES;
    struct command command;
    uint64_t count = 0;
    int status = HAUL_OK;

    cmd_batch->signal_count = 0;
    while (!status && member->taken - first < most &&
           read_command(member, team->handle.depth, &command)) {
        if (command.kind == HAUL_COMMAND_ADD || command.kind == HAUL_COMMAND_SET)
            status = take_signal(team, member, &command, cmd_batch);
        else if (command.kind == HAUL_COMMAND_PUT || command.kind == HAUL_COMMAND_PUT_COPIED)
            status = take_put(team, member, &command, &team->blocks[count++]);
        else
            status = hw_fail(HAUL_EINVAL, "command %" PRIu64 " is of the unknown kind %u",
                             member->taken, command.kind);
        member->taken += !status;
    }
    if (status < 0 || member->taken == first)
        return status;

    bool piggybacks = count && !member->cmd_batch_count && cmd_batch->signal_count == 1;

    cmd_batch->end = member->taken;
    cmd_batch->signals_posted = piggybacks;
    member->cmd_batch_count++;
    return count
               ? post(team, member, count, piggybacks ? cmd_batch->signals : NULL, &cmd_batch->puts)
               : HAUL_OK;
}

/* Frees a transfer that has ended, and fails the peer if that has failed. True if none is left. */
static bool reap(struct hw_member *member, struct hw_xfer **xfer)
{
    int status = *xfer ? (*xfer)->status : HAUL_OK;

    if (status == HAUL_PENDING)
        return false;
    if (status < 0)
        hw_member_fail(member, hw_xfer_result(*xfer));
    hw_xfer_destroy(xfer);
    return true;
}

/* Moves the oldest command batch on. True once it is over. */
static bool finish_cmd_batch(struct hw_team *team, struct hw_member *member)
{
    struct hw_cmd_batch *cmd_batch = cmd_batch_at(member, 0);
    struct hw_team_signal *end = cmd_batch->signals + cmd_batch->signal_count;
    bool over = true;

    if (!reap(member, &cmd_batch->puts))
        return false;
    for (struct hw_team_signal *signal = cmd_batch->signals; signal < end; signal++) {
        int status = cmd_batch->signals_posted ? HAUL_OK
                     : member->access.status   ? member->access.status
                                               : post(team, member, 0, signal, &signal->xfer);

        if (status)
            hw_member_fail(member, status);
        over &= reap(member, &signal->xfer);
    }
    cmd_batch->signals_posted = true;
    return over;
}

bool hw_member_step(struct hw_team *team, struct hw_member *member)
{
    const uint64_t taken = member->taken;
    int status = HAUL_OK;

    if (!member->access.status && __atomic_load_n(&member->report->gave_up, __ATOMIC_RELAXED))
        status = hw_fail(HAUL_ETIMEDOUT, "a kernel found no room in the queue within the team's "
                                         "timeout: was the team armed?");
    else if (!member->access.status && member->cmd_batch_count < HW_TEAM_CMD_BATCHES)
        status = take_cmd_batch(team, member);
    if (status)
        hw_member_fail(member, status);
    while (member->cmd_batch_count && finish_cmd_batch(team, member)) {
        if (!member->broken)
            __atomic_store_n(&member->report->done, cmd_batch_at(member, 0)->end, __ATOMIC_RELEASE);
        member->first_cmd_batch = (member->first_cmd_batch + 1) % HW_TEAM_CMD_BATCHES;
        member->cmd_batch_count--;
    }
    return member->cmd_batch_count || member->taken != taken;
}

int hw_member_cancel(struct hw_member *member)
{
    for (struct hw_cmd_batch *cmd_batch = member->cmd_batches;
         cmd_batch < member->cmd_batches + HW_TEAM_CMD_BATCHES; cmd_batch++) {
        if (hw_xfer_destroy(&cmd_batch->puts))
            return HAUL_EBUSY;
        for (unsigned i = 0; i < cmd_batch->signal_count; i++)
            if (hw_xfer_destroy(&cmd_batch->signals[i].xfer))
                return HAUL_EBUSY;
    }
    return HAUL_OK;
}
