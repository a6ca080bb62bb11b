/*
 * Drives progress from the program's threads, and puts them to sleep.
 *
 * A thread that waits makes passes itself, and sleeps once they have found nothing for the option
 * `spin`. The first to sleep becomes the leader and sleeps in epoll, where it sees what peers send.
 * The others follow: they sleep on the futex `wakes`.
 *
 * No wake-up is lost. A sleeper raises `sleepers`, reads `wakes`, and only then tests its
 * condition. A waker changes the condition, and after a full fence reads `sleepers` in hw_wake().
 * If it reads 0, the sleeper's test comes later and sees the change. Otherwise it raises `wakes`,
 * and neither the futex nor hw_loop_sleep() sleeps on the old value.
 *
 * Somebody always leads. A follower sleeps only while there is a leader, and a thread that leaves
 * its wait wakes the followers if there is none, or the progress thread if it was the last.
 */
#include "plugin/core/progress/wait.h"

#include "plugin/base/sys.h"
#include "plugin/core/progress/loop.h"
#include "plugin/core/progress/step.h"
#include "plugin/core/progress/thread.h"
#include "plugin/core/state/wake.h"

/* A thread that polls one session still owes the others a pass this often. */
#define FULL_PASS_INTERVAL (20 * HW_US)

/*
 * Notes that the program polls. It stores seldom, so that threads do not fight over the cache line.
 */
static void note_poll(struct hw_loop *loop, int64_t now, bool waiting)
{
    int64_t gap = now - atomic_load_explicit(&loop->polled_at, memory_order_relaxed);

    if (gap < HW_POLL_GAP / 8)
        return;
    atomic_store_explicit(&loop->polled_at, now, memory_order_relaxed);
    atomic_store_explicit(&loop->polled_densely, waiting || gap < HW_POLL_GAP,
                          memory_order_relaxed);
}

/* Time spent working inside a poll is no pause, and must not bring in the progress thread. */
static void note_work(struct hw_loop *loop)
{
    if (atomic_load_explicit(&loop->polled_densely, memory_order_relaxed))
        note_poll(loop, hw_now(), true);
}

static bool drive(struct hw_agent *agent, struct hw_session *focus, int64_t now)
{
    bool worked = false;

    if (!focus)
        return hw_loop_pass(agent, now, false);
    atomic_store_explicit(&focus->poll_state.polled_at, now, memory_order_relaxed);
    if (hw_session_try_lock(focus)) {
        worked = hw_session_step(focus);
        hw_session_unlock(focus);
    }
    hw_session_schedule(focus);
    if (now - atomic_load_explicit(&agent->loop.passed_at, memory_order_relaxed) >=
        FULL_PASS_INTERVAL)
        worked |= hw_loop_pass(agent, now, true);
    return worked;
}

void hw_poll(struct hw_agent *agent, struct hw_session *focus)
{
    int64_t now = hw_now();

    HW_ASSERT_UNLOCKED();
    note_poll(&agent->loop, now, false);
    if (drive(agent, focus, now))
        note_work(&agent->loop);
}

/*
 * Sleeps once, as the leader or a follower. True if the condition held, so that it did not sleep.
 */
static bool sleep_once(struct hw_agent *agent, const struct hw_wait *wait, int64_t timeout_ns)
{
    struct hw_loop *loop = &agent->loop;
    int leader = HW_LEADER_NONE;

    if (wait->focus)
        wait->focus->poll_state.polled_at = 0;
    loop->sleepers++;

    unsigned wakes = loop->wakes;
    bool done = wait->done(wait->arg);

    if (!done && atomic_compare_exchange_strong(&loop->leader, &leader, HW_LEADER_PROGRAM)) {
        hw_loop_sleep(agent, timeout_ns, wakes);
        loop->leader = HW_LEADER_NONE;
    } else if (!done) {
        loop->followers++;
        /* The progress thread steps down, so that an arrival wakes one thread and not two. */
        if (leader == HW_LEADER_THREAD) {
            wakes = ++loop->wakes;
            hw_loop_wake_leader(loop);
            done = wait->done(wait->arg);
        }
        if (!done && loop->leader != HW_LEADER_NONE)
            hw_futex_wait(&loop->wakes, wakes, timeout_ns);
        loop->followers--;
    }
    loop->sleepers--;
    return done;
}

static bool wait_on(struct hw_agent *agent, const struct hw_wait *wait, int64_t now, bool *slept)
{
    int64_t deadline = hw_time_after(now, wait->timeout_ns);
    int64_t idle_since = now;

    for (struct hw_session *focus = wait->focus;;) {
        bool worked = drive(agent, focus, now);

        if (worked && !wait->timeout_ns)
            note_work(&agent->loop);
        if (wait->done(wait->arg))
            return true;
        if (!wait->timeout_ns)
            return false;
        focus = wait->focus;
        now = hw_now();
        note_poll(&agent->loop, now, true);
        if (now >= deadline)
            return false;
        if (worked) {
            idle_since = now;
        } else if (now - idle_since >= agent->config.spin_ns) {
            int64_t left = deadline == INT64_MAX ? HW_SLEEP_FOREVER : deadline - now;

            *slept = true;
            if (sleep_once(agent, wait,
                           wait->poll_interval_ns && wait->poll_interval_ns < left
                               ? wait->poll_interval_ns
                               : left))
                return true;
            now = hw_now();
            note_poll(&agent->loop, now, true);
            focus = NULL; /* whatever woke us needs a whole pass */
        } else {
            hw_cpu_relax();
        }
    }
}

bool hw_wait(struct hw_agent *agent, const struct hw_wait *wait)
{
    bool slept = false;

    HW_ASSERT_UNLOCKED();
    if (wait->done(wait->arg))
        return true;

    int64_t now = hw_now();

    note_poll(&agent->loop, now, wait->timeout_ns != 0);

    bool done = wait_on(agent, wait, now, &slept);

    /* Somebody else must lead now. */
    if (slept && !agent->loop.sleepers)
        hw_progress_thread_unpark(&agent->loop);
    else if (slept && agent->loop.leader == HW_LEADER_NONE)
        hw_wake(agent);
    return done;
}
