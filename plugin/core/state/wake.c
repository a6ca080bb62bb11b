/* Marks sessions for the loop, and wakes the threads that sleep. */
#include "plugin/core/state/wake.h"

#include <sys/eventfd.h>

#include "plugin/base/sys.h"

void hw_loop_wake_leader(struct hw_loop *loop)
{
    if (loop->asleep)
        eventfd_write(loop->wake_fd, 1);
}

void hw_loop_interrupt(struct hw_loop *loop)
{
    loop->wakes++;
    hw_loop_wake_leader(loop);
}

void hw_session_schedule(struct hw_session *session)
{
    struct hw_loop *loop = &session->agent->loop;
    struct hw_poll_state *poll_state = &session->poll_state;

    if (poll_state->is_hot || atomic_exchange(&poll_state->is_hot, true))
        return;

    struct hw_session *first = atomic_load(&loop->scheduled);

    hw_session_hold(session);
    do
        poll_state->next_scheduled = first;
    while (!atomic_compare_exchange_weak(&loop->scheduled, &first, session));
    hw_loop_wake_leader(loop);
}

bool hw_poller_advance(struct hw_poller *poller, int64_t time)
{
    for (int64_t due = poller->due; time < due;)
        if (atomic_compare_exchange_weak(&poller->due, &due, time))
            return true;
    return false;
}

void hw_poller_schedule(struct hw_agent *agent, struct hw_poller *poller, int64_t time)
{
    if (hw_poller_advance(poller, time))
        hw_loop_interrupt(&agent->loop);
}

void hw_revocation_defer(struct hw_agent *agent, struct hw_revocation *revocation)
{
    revocation->next = agent->revocations.added;
    while (!atomic_compare_exchange_weak(&agent->revocations.added, &revocation->next, revocation))
        ;
    hw_poller_schedule(agent, &agent->revocations.poller, 0);
}

struct hw_callback *hw_callback_new(haul_done_fn fn, void *arg)
{
    struct hw_callback *callback = malloc(sizeof(*callback));

    if (callback)
        *callback = (struct hw_callback){NULL, fn, arg};
    return callback;
}

void hw_callbacks_run(struct hw_callback *first, int status, const char *reason)
{
    for (struct hw_callback *next; first; first = next) {
        next = first->next;
        first->fn(status, reason, first->arg);
        free(first);
    }
}

/*
 * The fence pairs with the raising of `sleepers` in progress/wait.c, which explains the protocol.
 */
void hw_wake(struct hw_agent *agent)
{
    struct hw_loop *loop = &agent->loop;

    hw_full_fence();
    if (loop->callbacks)
        hw_callbacks_run(atomic_exchange(&loop->callbacks, NULL), HAUL_OK, "");
    if (!loop->sleepers)
        return;
    loop->wakes++;
    if (loop->followers)
        hw_futex_wake(&loop->wakes);
    if (loop->leader == HW_LEADER_PROGRAM)
        hw_loop_wake_leader(loop);
}
