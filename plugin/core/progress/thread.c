/* Runs the progress thread, and has it stand aside for the program's threads. */
#include "plugin/core/progress/thread.h"

#include "plugin/base/sys.h"
#include "plugin/core/progress/loop.h"
#include "plugin/core/state/wake.h"

/* While the program polls, the thread looks this often whether it has stopped. */
#define POLL_INTERVAL (500 * HW_US)

enum { RUNNING, PARKED, STOPPING };

static bool program_polls(struct hw_loop *loop, int64_t now)
{
    return loop->polled_densely && now - loop->polled_at < HW_POLL_GAP;
}

/*
 * A thread of the program that sleeps in a wait leads the loop, so this one can park until it
 * leaves.
 */
static void yield_to_program(struct hw_loop *loop, int64_t now)
{
    unsigned running = RUNNING;

    if (now - loop->polled_at < POLL_INTERVAL) {
        hw_futex_wait(&loop->thread_state, RUNNING, POLL_INTERVAL);
    } else if (atomic_compare_exchange_strong(&loop->thread_state, &running, PARKED)) {
        if (loop->sleepers)
            hw_futex_wait(&loop->thread_state, PARKED, HW_SLEEP_FOREVER);
        hw_progress_thread_unpark(loop);
    }
}

void hw_progress_thread_unpark(struct hw_loop *loop)
{
    unsigned parked = PARKED;

    if (loop->thread_state == PARKED &&
        atomic_compare_exchange_strong(&loop->thread_state, &parked, RUNNING))
        hw_futex_wake(&loop->thread_state);
}

static void lead(struct hw_agent *agent)
{
    struct hw_loop *loop = &agent->loop;
    unsigned wakes = loop->wakes;
    int none = HW_LEADER_NONE;

    if (!atomic_compare_exchange_strong(&loop->leader, &none, HW_LEADER_THREAD))
        return;
    if (loop->thread_state != STOPPING && !loop->sleepers)
        hw_loop_sleep(agent, HW_SLEEP_FOREVER, wakes);
    loop->leader = HW_LEADER_NONE;
    hw_wake(agent);
}

static void *run(void *arg)
{
    struct hw_agent *agent = arg;
    struct hw_loop *loop = &agent->loop;
    int64_t worked_at = 0;

    while (loop->thread_state != STOPPING) {
        int64_t now = hw_now();

        if (loop->sleepers || program_polls(loop, now))
            yield_to_program(loop, now);
        else if (loop->polled_densely &&
                 hw_loop_is_driven(loop)) /* the program is in one long poll */
            hw_futex_wait(&loop->thread_state, RUNNING, POLL_INTERVAL);
        else if (hw_loop_pass(agent, now, false))
            worked_at = hw_now();
        else if (now - worked_at >= agent->config.spin_ns)
            lead(agent);
        else
            hw_cpu_relax();
    }
    return NULL;
}

int hw_progress_thread_start(struct hw_agent *agent)
{
    int status = hw_thread_start(&agent->loop.thread, "haulway", run, agent);

    agent->loop.has_thread = !status;
    return status;
}

void hw_progress_thread_stop(struct hw_agent *agent)
{
    struct hw_loop *loop = &agent->loop;

    if (!loop->has_thread)
        return;
    loop->thread_state = STOPPING;
    hw_futex_wake(&loop->thread_state);
    hw_loop_interrupt(loop);
    pthread_join(loop->thread, NULL);
    loop->has_thread = false;
}
