/* One pass of the progress loop, and the leader's sleep. */
#include "plugin/core/progress/loop.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "plugin/base/error.h"
#include "plugin/base/sys.h"
#include "plugin/core/progress/accept.h"
#include "plugin/core/progress/step.h"
#include "plugin/core/state/wake.h"

#define ARM_AFTER HW_MS
/*
 * How often a pass asks epoll, without and with hot sessions. It costs a system call, but only
 * epoll shows that an armed session has work.
 */
#define EPOLL_GAP_IDLE (2 * HW_US)
#define EPOLL_GAP_BUSY (20 * HW_US)
#define MAX_EVENTS 64

void hw_loop_init(struct hw_loop *loop)
{
    loop->epoll_fd = loop->wake_fd = -1;
    pthread_mutex_init(&loop->pass_lock, NULL);
}

void hw_loop_add_poller(struct hw_loop *loop, struct hw_poller *poller, hw_poll_fn poll)
{
    *poller = (struct hw_poller){.due = HW_NEVER, .poll = poll, .next = loop->pollers};
    loop->pollers = poller;
}

int hw_loop_open(struct hw_agent *agent)
{
    struct hw_loop *loop = &agent->loop;

    loop->tick_ns = (int64_t)hw_min((uint64_t)agent->config.timeout_ns / 10, 250 * HW_MS);
    loop->epoll_fd = agent->self.epoll_fd = hw_fd_own(epoll_create1(EPOLL_CLOEXEC));
    if (loop->epoll_fd >= 0)
        loop->wake_fd = hw_fd_own(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
    if (loop->wake_fd < 0)
        return hw_fail(HAUL_ERESOURCE, "no descriptor for the progress loop: %m");

    /* Edge-triggered, so that nobody has to read it. */
    struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.u64 = HW_COOKIE_WAKE};

    if (epoll_ctl(loop->epoll_fd, EPOLL_CTL_ADD, loop->wake_fd, &event))
        return hw_fail(HAUL_ERESOURCE, "cannot watch a descriptor: %m");
    return HAUL_OK;
}

void hw_loop_close(struct hw_agent *agent)
{
    hw_fd_close(&agent->loop.wake_fd);
    hw_fd_close(&agent->loop.epoll_fd);
}

static void take_scheduled(struct hw_loop *loop, int64_t now)
{
    if (!atomic_load_explicit(&loop->scheduled, memory_order_relaxed))
        return;
    for (struct hw_session *session = atomic_exchange(&loop->scheduled, NULL), *next; session;
         session = next) {
        struct hw_poll_state *poll_state = &session->poll_state;

        next = poll_state->next_scheduled;
        if (poll_state->is_timed) {
            LIST_REMOVE(session, poll_state.entry);
            hw_session_put(session);
            poll_state->is_timed = false;
        }
        LIST_INSERT_HEAD(&loop->hot, session, poll_state.entry);
        poll_state->worked_at = now;
        if (!poll_state->is_ticked) {
            if (LIST_EMPTY(&loop->ticked) && !loop->listener_ticked)
                loop->ticked_at = hw_now(); /* `now` may be from before the session existed */
            hw_session_hold(session);
            LIST_INSERT_HEAD(&loop->ticked, session, poll_state.tick_entry);
            poll_state->is_ticked = true;
        }
    }
}

static void drop_all(struct hw_loop *loop)
{
    struct hw_session *session;

    take_scheduled(loop, 0);
    while ((session = LIST_FIRST(&loop->hot)) || (session = LIST_FIRST(&loop->timed))) {
        LIST_REMOVE(session, poll_state.entry);
        session->poll_state.is_timed = false;
        hw_session_put(session);
    }
    while ((session = LIST_FIRST(&loop->ticked))) {
        LIST_REMOVE(session, poll_state.tick_entry);
        hw_session_put(session);
    }
}

void hw_loop_stop(struct hw_agent *agent)
{
    pthread_mutex_lock(&agent->loop.pass_lock);
    agent->loop.stopped = true;
    drop_all(&agent->loop);
    pthread_mutex_unlock(&agent->loop.pass_lock);
    hw_wake(agent);
}

/*
 * Arms a hot session, whose lock the caller has, and takes it off the list unless it has work. A
 * session that has ended stays marked hot, so that nothing puts it back.
 */
static void arm_and_unlock(struct hw_loop *loop, struct hw_session *session, int64_t now)
{
    struct hw_poll_state *poll_state = &session->poll_state;
    int64_t next_timeout = HW_SLEEP_FOREVER;

    if (session->state != HW_SESSION_ENDED) {
        poll_state->is_hot = false;
        next_timeout = hw_session_arm(session);
    }
    hw_session_unlock(session);
    if (!next_timeout && !atomic_exchange(&poll_state->is_hot, true)) {
        poll_state->worked_at = now;
        return;
    }
    LIST_REMOVE(session, poll_state.entry);
    if (next_timeout == HW_SLEEP_FOREVER) {
        hw_session_put(session);
        return;
    }
    poll_state->due = now + next_timeout;
    poll_state->is_timed = true;
    LIST_INSERT_HEAD(&loop->timed, session, poll_state.entry);
}

static void dispatch(struct hw_agent *agent, const struct epoll_event *events, int count)
{
    for (int i = 0; i < count; i++) {
        struct hw_session *session = hw_object_find(events[i].data.u64, HW_PEER);

        if (events[i].data.u64 == HW_COOKIE_LISTENER)
            agent->loop.listener_ready = true;
        if (session) {
            session->poll_state.readable = true;
            hw_session_schedule(session);
            hw_session_put(session);
        }
    }
}

static bool poll_descriptors(struct hw_agent *agent, int64_t now)
{
    struct hw_loop *loop = &agent->loop;
    struct epoll_event events[MAX_EVENTS];

    if (now - loop->epolled_at >= (LIST_EMPTY(&loop->hot) ? EPOLL_GAP_IDLE : EPOLL_GAP_BUSY)) {
        loop->epolled_at = now;
        dispatch(agent, events, epoll_wait(loop->epoll_fd, events, MAX_EVENTS, 0));
    }
    if (!loop->listener_ready || !atomic_exchange(&loop->listener_ready, false) || !agent->listener)
        return false;
    if (LIST_EMPTY(&loop->ticked) && !loop->listener_ticked)
        loop->ticked_at = now;
    loop->listener_ticked = true;
    nt_listener_poll(agent->listener, hw_accept, agent);
    return true;
}

/* Time during which this process did not run is not held against a peer. */
static void tick(struct hw_agent *agent, int64_t now)
{
    struct hw_loop *loop = &agent->loop;
    int64_t elapsed = (int64_t)hw_min((uint64_t)(now - loop->ticked_at), 2 * loop->tick_ns);
    struct hw_session *next;

    loop->ticked_at = now;
    if (loop->listener_ticked)
        loop->listener_ticked = agent->listener && nt_listener_tick(agent->listener, now);
    for (struct hw_session *session = LIST_FIRST(&loop->ticked); session; session = next) {
        next = LIST_NEXT(session, poll_state.tick_entry);
        hw_session_lock(session);

        bool again = hw_session_tick(session, elapsed) ||
                     (session->poll_state.is_hot && session->state != HW_SESSION_ENDED);

        hw_session_unlock(session);
        if (!again) {
            LIST_REMOVE(session, poll_state.tick_entry);
            session->poll_state.is_ticked = false;
            hw_session_put(session);
        }
    }
}

static bool step_hot(struct hw_loop *loop, int64_t now, bool spare_polled)
{
    struct hw_session *next;
    bool worked = false;

    for (struct hw_session *session = LIST_FIRST(&loop->hot); session; session = next) {
        next = LIST_NEXT(session, poll_state.entry);
        if ((spare_polled && hw_session_is_polled(session, now)) || !hw_session_try_lock(session))
            continue;
        if (hw_session_step(session)) {
            session->poll_state.worked_at = now;
            worked = true;
        } else if (now - session->poll_state.worked_at > ARM_AFTER &&
                   !hw_session_is_polled(session, now)) {
            arm_and_unlock(loop, session, now);
            continue;
        }
        hw_session_unlock(session);
    }
    return worked;
}

/* `due` is cleared before the poller looks for work, so that no hw_poller_schedule() is lost. */
static bool run_poller(struct hw_agent *agent, struct hw_poller *poller, int64_t now)
{
    int64_t due = HW_NEVER;

    poller->due = HW_NEVER;

    bool worked = poller->poll(agent, now, &due);

    hw_poller_advance(poller, due);
    return worked;
}

static bool pass(struct hw_agent *agent, int64_t now, bool spare_polled)
{
    struct hw_loop *loop = &agent->loop;
    struct hw_session *session;
    bool worked = poll_descriptors(agent, now);

    for (int i = 0; i < HW_ENGINES; i++) {
        struct hw_engine *engine = &agent->engines[i].engine;

        if (agent->engines[i].open && engine->ops->progress)
            worked |= engine->ops->progress(engine);
    }
    LIST_FOREACH(session, &loop->timed, poll_state.entry)
        if (session->poll_state.due <= now)
            hw_session_schedule(session);
    take_scheduled(loop, now);
    worked |= step_hot(loop, now, spare_polled);
    for (struct hw_poller *poller = loop->pollers; poller; poller = poller->next)
        if (now >= poller->due)
            worked |= run_poller(agent, poller, now);
    if (now - loop->ticked_at >= loop->tick_ns)
        tick(agent, now);
    return worked;
}

bool hw_loop_pass(struct hw_agent *agent, int64_t now, bool spare_polled)
{
    struct hw_loop *loop = &agent->loop;

    /* While the leader sleeps all is armed, and a pass would only undo that. */
    if (loop->asleep || pthread_mutex_trylock(&loop->pass_lock))
        return false;
    if (now - atomic_load_explicit(&loop->passed_at, memory_order_relaxed) > 5 * HW_US)
        atomic_store_explicit(&loop->passed_at, now, memory_order_relaxed);

    bool worked = !loop->asleep && !loop->stopped && pass(agent, now, spare_polled);

    pthread_mutex_unlock(&loop->pass_lock);
    return worked;
}

bool hw_loop_is_driven(struct hw_loop *loop)
{
    struct hw_session *session;

    if (pthread_mutex_trylock(&loop->pass_lock))
        return true;
    LIST_FOREACH(session, &loop->hot, poll_state.entry) {
        if (!hw_session_try_lock(session))
            break;
        hw_session_unlock(session);
    }
    pthread_mutex_unlock(&loop->pass_lock);
    return session != NULL;
}

static int64_t sooner(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

/* Arms the hot sessions and the engines. Returns for how many nanoseconds nothing needs a pass. */
static int64_t arm_all(struct hw_agent *agent, int64_t now)
{
    struct hw_loop *loop = &agent->loop;
    int64_t next_timeout = HW_SLEEP_FOREVER;
    struct hw_session *session;
    struct hw_session *next;

    take_scheduled(loop, now);
    for (session = LIST_FIRST(&loop->hot); session; session = next) {
        next = LIST_NEXT(session, poll_state.entry);
        if (hw_session_is_polled(session, now))
            next_timeout = sooner(next_timeout, 2 * HW_POLL_GAP);
        else if (hw_session_try_lock(session))
            arm_and_unlock(loop, session, now);
    }
    LIST_FOREACH(session, &loop->hot, poll_state.entry)
        if (!hw_session_is_polled(session, now))
            return 0;
    LIST_FOREACH(session, &loop->timed, poll_state.entry)
        next_timeout = sooner(next_timeout, session->poll_state.due - now);
    for (int i = 0; i < HW_ENGINES; i++) {
        struct hw_engine *engine = &agent->engines[i].engine;

        if (agent->engines[i].open && engine->ops->arm)
            next_timeout = sooner(next_timeout, engine->ops->arm(engine));
    }
    if (!LIST_EMPTY(&loop->ticked) || loop->listener_ticked)
        next_timeout = sooner(next_timeout, loop->ticked_at + loop->tick_ns - now);
    for (struct hw_poller *poller = loop->pollers; poller; poller = poller->next) {
        int64_t due = poller->due;

        if (due != HW_NEVER)
            next_timeout = sooner(next_timeout, due - now + poller->slack_ns);
    }
    return loop->listener_ready ? 0 : next_timeout;
}

/* epoll_wait() counts in milliseconds, so a shorter sleep goes through ppoll(). */
static int wait_for_events(int epoll_fd, struct epoll_event *events, int64_t timeout_ns)
{
    if (timeout_ns < HW_MS) {
        ppoll(&(struct pollfd){epoll_fd, POLLIN}, 1, &(struct timespec){0, timeout_ns}, NULL);
        timeout_ns = 0;
    }
    return epoll_wait(epoll_fd, events, MAX_EVENTS,
                      timeout_ns == HW_SLEEP_FOREVER ? -1 : (int)sooner(timeout_ns / HW_MS, 60000));
}

void hw_loop_sleep(struct hw_agent *agent, int64_t timeout_ns, unsigned wakes)
{
    struct hw_loop *loop = &agent->loop;
    struct epoll_event events[MAX_EVENTS];
    int count = 0;

    pthread_mutex_lock(&loop->pass_lock);
    timeout_ns = loop->stopped ? 0 : sooner(timeout_ns, arm_all(agent, hw_now()));
    loop->asleep = timeout_ns > 0;
    pthread_mutex_unlock(&loop->pass_lock);

    /*
     * `asleep` is set before these two are read, and a waker changes one of them before it reads
     * `asleep`. So either this thread sees the change, or the waker rouses it.
     */
    if (timeout_ns > 0 && !loop->scheduled && loop->wakes == wakes)
        count = wait_for_events(loop->epoll_fd, events, timeout_ns);
    loop->asleep = false;
    dispatch(agent, events, count);
}
