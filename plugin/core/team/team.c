/* The program's calls on a team, and the thread that serves its queues. */
#include "plugin/core/team/team.h"

#include <stdio.h>

#include "plugin/base/error.h"
#include "plugin/base/sys.h"
#include "plugin/core/progress/wait.h"
#include "plugin/core/state/wake.h"
#include "plugin/core/team/queue.h"
#include "plugin/core/team/setup.h"
#include "plugin/gpu/gpu.h"

/*
 * The program sets ARMED, DISARMED and STOPPED. The thread goes from DISARMED to DRAINING before it
 * looks at the queues, and from there to IDLE. So a look that began before a disarming, and may
 * have missed its commands, cannot end it.
 */
enum { IDLE, ARMED, DISARMED, DRAINING, STOPPED };

/*
 * Tells the GPU layer whether kernels may be waiting for this thread. They may unless the state is
 * IDLE or STOPPED.
 */
static void serve_kernels(const struct hw_team *team, bool on)
{
    if (team->for_kernels)
        hw_gpu_set_kernels_spinning(on);
}

/* Sets the state, unless that is STOPPED: then it returns false. */
static bool change_state(struct hw_team *team, unsigned state)
{
    unsigned old = team->state;

    if (state != STOPPED)
        serve_kernels(team, true);
    while (old != STOPPED && !atomic_compare_exchange_weak(&team->state, &old, state))
        continue;
    if (old != IDLE && (old != STOPPED || state != STOPPED))
        serve_kernels(team, false);
    hw_futex_wake(&team->state);
    return old != STOPPED;
}

static void watch_peers(struct hw_team *team, bool watched)
{
    for (uint32_t i = 0; i < team->handle.peer_count; i++) {
        struct hw_team_access *access = &team->members[i].access;

        hw_session_lock(access->session);
        access->watched = watched;
        hw_session_unlock_and_schedule(access->session);
    }
}

/* Polls until the team is drained or stopped. It drives the agent's loop too. */
static void serve(struct hw_team *team)
{
    for (unsigned state; (state = team->state) != STOPPED;) {
        bool busy = false;

        if (state == DISARMED) {
            atomic_compare_exchange_strong(&team->state, &state, DRAINING);
            continue;
        }
        for (uint32_t i = 0; i < team->handle.peer_count; i++)
            busy |= hw_member_step(team, &team->members[i]);
        if (!busy && state == DRAINING &&
            atomic_compare_exchange_strong(&team->state, &state, IDLE)) {
            serve_kernels(team, false);
            return;
        }
        hw_poll(team->agent, NULL);
        hw_cpu_relax();
    }
}

static void *run(void *arg)
{
    struct hw_team *team = arg;

    for (unsigned state; (state = team->state) != STOPPED;) {
        if (state == IDLE) {
            hw_futex_wait(&team->state, IDLE, HW_SLEEP_FOREVER);
            continue;
        }
        watch_peers(team, true);
        serve(team);
        watch_peers(team, false);
        hw_futex_wake(&team->state);
    }
    return NULL;
}

static void free_team(struct hw_object *object)
{
    struct hw_team *team = (struct hw_team *)object;
    struct hw_agent *agent = team->agent;

    hw_team_free(team);
    hw_object_put(&agent->object);
}

int hw_team_open(struct hw_agent *agent, const struct haul_team_params *params, haul_team_t *handle)
{
    struct hw_team *team = calloc(1, sizeof(*team));

    if (!team)
        return hw_no_memory("a team");
    team->agent = agent;
    team->for_kernels = !(params->flags & HAUL_TEAM_HOST);
    pthread_mutex_init(&team->lock, NULL);
    pthread_mutex_lock(&team->lock);

    /* It is published first, so that the agent's destruction finds it and waits for the lock. */
    int status = hw_object_publish(&team->object, HW_TEAM, &agent->object, free_team);

    if (status) {
        pthread_mutex_unlock(&team->lock);
        free(team);
        return status;
    }
    hw_object_hold(&agent->object);
    status = hw_agent_check_open(agent);
    if (!status)
        status = hw_team_set_up(team, params);
    if (!status)
        status = hw_thread_start(&team->thread, "haulway-team", run, team);
    team->has_thread = !status;
    pthread_mutex_unlock(&team->lock);
    if (status) {
        char cause[HW_ERROR_SIZE];

        snprintf(cause, sizeof(cause), "%s", hw_error());
        hw_team_close(team); /* if that is busy, the agent's destruction repeats it */
        hw_set_error("%s", cause);
    } else {
        *handle = team->object.handle;
    }
    hw_object_put(&team->object);
    return status;
}

static int closed(void)
{
    return hw_fail(HAUL_ESTATE, "the team is being closed");
}

int hw_team_arm(struct hw_team *team)
{
    return change_state(team, ARMED) ? HAUL_OK : closed();
}

int hw_team_disarm(struct hw_team *team, int64_t timeout_ns)
{
    const int64_t start = hw_now();
    unsigned state;

    /* Also from RESTING: kernels may have left commands. */
    change_state(team, DISARMED);
    while ((state = team->state) == DISARMED || state == DRAINING) {
        int64_t left =
            timeout_ns == HW_SLEEP_FOREVER ? timeout_ns : timeout_ns - (hw_now() - start);

        if (left <= 0)
            return HAUL_PENDING;
        hw_futex_wait(&team->state, state, left);
    }
    return state == STOPPED ? closed() : HAUL_OK;
}

int hw_team_describe(struct hw_team *team, uint32_t peer, uint32_t span,
                     struct haul_team_info *info)
{
    if (peer >= team->handle.peer_count || span >= team->handle.remote_count)
        return hw_fail(HAUL_ENOTFOUND, "the team has %u peers with %u spans: no span %u of peer %u",
                       team->handle.peer_count, team->handle.remote_count, span, peer);

    const struct hw_member *member = &team->members[peer];
    const struct hw_team_path *path = &member->paths[span];

    info->flags = path->direct ? HAUL_TEAM_DIRECT : 0;
    info->status = member->access.status;
    snprintf(info->path, sizeof(info->path), "%s", path->name ? path->name : "");
    snprintf(info->why, sizeof(info->why), "%s", path->why ? path->why : "");
    snprintf(info->reason, sizeof(info->reason), "%s", info->status ? member->access.reason : "");
    return HAUL_OK;
}

int hw_team_close(struct hw_team *team)
{
    pthread_mutex_lock(&team->lock);
    change_state(team, STOPPED);
    if (team->has_thread)
        pthread_join(team->thread, NULL);
    team->has_thread = false;

    int status = hw_team_stop(team);

    pthread_mutex_unlock(&team->lock);
    if (!status && !hw_object_retire(&team->object))
        status = hw_fail(HAUL_ESTALE, "the team handle is stale");
    return status;
}

int hw_teams_close(struct hw_agent *agent)
{
    bool busy = false;

    for (struct hw_object *team = NULL; (team = hw_object_next(&agent->object, HW_TEAM, team));)
        busy |= hw_team_close((struct hw_team *)team) == HAUL_EBUSY;
    return busy ? HAUL_EBUSY : HAUL_OK;
}
