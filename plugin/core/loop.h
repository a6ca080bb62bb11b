/*
 * Progress. A pass steps the hot sessions; one that stays idle is armed and costs nothing until its
 * descriptor or a post touches it. Any thread may make a pass. Of the threads that want to sleep,
 * one leads, sleeping in epoll, and the others wait on a futex. The progress thread takes the last
 * place: it stands aside while the program polls or waits, so that two agents fit on two cores.
 */
#ifndef HW_LOOP_H
#define HW_LOOP_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "plugin/base/util.h"

struct hw_agent;
struct hw_session;

/* What an epoll entry holds, if not a session's handle. */
enum { HW_COOKIE_WAKE = 1, HW_COOKIE_LISTENER, HW_COOKIE_ENGINE };

enum hw_leader { HW_LEADER_NONE, HW_LEADER_THREAD, HW_LEADER_PROGRAM };

LIST_HEAD(hw_session_list, hw_session);

struct hw_loop {
    /* Read on every post, and seldom written. */
    _Alignas(HW_CACHE_LINE) int epoll_fd;
    int wake_fd;
    int64_t tick_ns;
    atomic_bool stopped;
    atomic_bool asleep; /* the leader has armed everything */
    atomic_int leader;
    atomic_uint sleepers; /* the program's threads, leading or not */
    atomic_uint followers;
    atomic_uint wakes;

    _Alignas(HW_CACHE_LINE) _Atomic int64_t polled_at; /* by the program, to within a little */
    atomic_bool polled_densely;
    _Atomic int64_t passed_at;

    _Alignas(HW_CACHE_LINE) _Atomic(struct hw_session *) touched;
    atomic_bool listener_ready;

    /* Each list holds a reference to its sessions. */
    pthread_mutex_t pass_lock;
    struct hw_session_list hot;
    struct hw_session_list timed;  /* armed, but due at a time */
    struct hw_session_list ticked; /* with a deadline to watch or buffers to give back */
    bool listener_ticked;
    int64_t epolled_at;
    int64_t ticked_at;

    pthread_t thread;
    bool has_thread;
    atomic_uint thread_state;
};

void hw_loop_init(struct hw_loop *loop);
int hw_loop_open(struct hw_agent *agent);
/* Later passes do nothing. */
void hw_loop_stop(struct hw_agent *agent);
void hw_loop_close(struct hw_agent *agent);

/* Gets the session stepped soon. Any thread, with any lock. */
void hw_loop_touch(struct hw_session *session);
/* Gets the leader out of epoll, if it is there. */
void hw_loop_rouse(struct hw_loop *loop);
/* True if it did any work. `spare_polled` leaves out sessions that another thread drives. */
bool hw_loop_pass(struct hw_agent *agent, int64_t now, bool spare_polled);
/* Whether another thread is in the middle of a pass, or of a step of a hot session. */
bool hw_loop_is_driven(struct hw_loop *loop);
/* For the leader: arms everything and sleeps, unless `wakes` has moved on from that value. */
void hw_loop_sleep(struct hw_agent *agent, int64_t timeout_ns, unsigned wakes);

struct hw_wait {
    bool (*done)(void *arg);
    void *arg;
    int64_t timeout_ns;
    struct hw_session *focus; /* the one session that matters, or NULL */
    int64_t nap_ns;           /* the longest sleep, if `done` can change without hw_wake() */
};

/* Drives progress, and sleeps, until `done`. False if the timeout passed. Hold no lock. */
bool hw_wait(struct hw_agent *agent, const struct hw_wait *wait);
/* Drives progress once. */
void hw_poll(struct hw_agent *agent, struct hw_session *focus);
/* Makes waiting threads look at their condition again. */
void hw_wake(struct hw_agent *agent);

int hw_thread_begin(struct hw_agent *agent);
void hw_thread_end(struct hw_agent *agent);
/* The last waiting thread has left. */
void hw_thread_unpark(struct hw_loop *loop);

/* The program counts as polling if it comes back within this time. */
#define HW_POLL_GAP (100 * HW_US)

#endif
