/* The state of an agent's progress loop. progress/loop.h says how it is used. */
#ifndef HW_STATE_LOOP_STATE_H
#define HW_STATE_LOOP_STATE_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "haulway.h"
#include "plugin/base/util.h"

struct hw_agent;
struct hw_session;

/* A function to be called once, when a transfer ends or a counter may have changed. */
struct hw_callback {
    struct hw_callback *next;
    haul_done_fn fn;
    void *arg;
};

/*
 * Does a bounded piece of a poller's work, under the loop's pass lock. Returns true if it did any.
 * To be called again it stores a time in `*due`, which starts as HW_NEVER.
 */
typedef bool (*hw_poll_fn)(struct hw_agent *agent, int64_t now, int64_t *due);

#define HW_NEVER INT64_MAX

/* Returns the time that lies `timeout_ns` after `now`, or HW_NEVER if that overflows. */
static inline int64_t hw_time_after(int64_t now, int64_t timeout_ns)
{
    return timeout_ns > HW_NEVER - now ? HW_NEVER : now + timeout_ns;
}

/*
 * Work of the loop that belongs to no session and no engine. It runs in the first pass after `due`.
 */
struct hw_poller {
    _Atomic int64_t due; /* other threads lower it with hw_poller_schedule() */
    hw_poll_fn poll;
    int64_t slack_ns; /* for how long after `due` the loop may go on sleeping */
    struct hw_poller *next;
};

/*
 * The GPU wakes nobody. So what a stream waits for is polled this often, or with the slack if idle.
 */
#define HW_STREAM_POLL_INTERVAL (10 * HW_US)
#define HW_STREAM_POLL_SLACK (190 * HW_US)

/* What an epoll entry holds, if not a session's handle. */
enum { HW_COOKIE_WAKE = 1, HW_COOKIE_LISTENER, HW_COOKIE_ENGINE };

enum hw_leader { HW_LEADER_NONE, HW_LEADER_THREAD, HW_LEADER_PROGRAM };

LIST_HEAD(hw_session_list, hw_session);

struct hw_loop {
    /* Read on every post, and seldom written. */
    _Alignas(HW_CACHE_LINE) int epoll_fd;
    int wake_fd;     /* an eventfd that gets the leader out of epoll */
    int64_t tick_ns; /* how often deadlines are checked */
    atomic_bool stopped;
    atomic_bool asleep;    /* the leader has armed everything, and sleeps or is about to */
    atomic_int leader;     /* enum hw_leader: which kind of thread may sleep in epoll */
    atomic_uint sleepers;  /* the program's threads that sleep in a wait, the leader included */
    atomic_uint followers; /* the sleepers that wait on the futex `wakes` */
    atomic_uint wakes;     /* raised whenever a sleeper must look at its condition again */
    _Atomic(struct hw_callback *) callbacks; /* a lock-free stack, which the next hw_wake() calls */

    _Alignas(HW_CACHE_LINE) _Atomic int64_t polled_at; /* when the program last polled, roughly */
    atomic_bool polled_densely; /* its last two polls lay within HW_POLL_GAP, or it is in a wait */
    _Atomic int64_t passed_at;  /* when the last pass began, roughly */

    /* a lock-free stack of sessions to become hot */
    _Alignas(HW_CACHE_LINE) _Atomic(struct hw_session *) scheduled;
    atomic_bool listener_ready;

    /* The thread that makes a pass holds this. Each list holds a reference to its sessions. */
    pthread_mutex_t pass_lock;
    struct hw_session_list hot;    /* stepped in every pass */
    struct hw_session_list timed;  /* armed, but to be stepped again at a set time */
    struct hw_session_list ticked; /* with a deadline to watch or buffers to give back */
    bool listener_ticked;          /* the listener has a deadline to watch */
    struct hw_poller *pollers;
    int64_t epolled_at;
    int64_t ticked_at;

    pthread_t thread; /* the progress thread */
    bool has_thread;
    atomic_uint thread_state;
};

/* The program counts as polling if it comes back within this time. */
#define HW_POLL_GAP (100 * HW_US)

#endif
