/*
 * One end of a run. The initiator gives orders over the control connection, and the target obeys.
 */
#ifndef BENCH_END_H
#define BENCH_END_H

#include "bench/tool/control.h"
#include "bench/tool/flags.h"
#include "bench/tool/layout.h"

/* An order has one argument. The target says when it is ready, then does its part. */
enum order {
    ORDER_QUIT,
    ORDER_OPEN,    /* a job follows */
    ORDER_CLOSE,   /* the job is over */
    ORDER_REFILL,  /* change the data */
    ORDER_ANSWER,  /* answer this many rounds */
    ORDER_CHECK,   /* answer one round, having checked on its arrival; send the bad bytes */
    ORDER_ECHO,    /* echo notifications up to an empty one; if asked, send the bad bytes */
    ORDER_RECEIVE, /* check and answer this many runs of notifications; send the bad bytes */
    ORDER_TCP,     /* this many rounds of the TCP baseline */
    ORDER_SCENE,   /* play this scene of growth.h */
    ORDER_LEASE,   /* open the next this many leases, whose ids count from 1 */
    ORDER_REVOKE   /* on a notification, revoke the last lease; send the nanoseconds */
};

/* A job is the work for one shape, as one end sees it. */
struct job {
    enum mode mode;
    uint32_t op;
    struct shape shape;
    uint64_t layers;
    enum memory memory;
    int gpu;
};

struct end {
    int control;
    bool target;
    haul_agent_t agent;

    struct job job;
    struct layout layout;
    struct pool pool;     /* the layout, then a counter */
    struct pool stand_in; /* host memory for the TCP baseline, where `pool` is on a GPU */
    haul_region_t region;

    haul_peer_t peer; /* a target has one only for signals */
    void *peer_blob;
    size_t peer_blob_length;
    uint64_t peer_base;
    uint64_t signals; /* how many have arrived */
    uint64_t leases;  /* how many the target has opened */
};

/* At the initiator: greets a target, which answers in target_agent(). */
void greet_target(int control);
/* Creates the initiator's agent, after greet_target() for each target. */
haul_agent_t initiator_agent(int control);
/* At a target: answers the greeting, and creates the agent with the settings that came with it. */
haul_agent_t target_agent(int control);
/* Returns an agent that only checks the key. It listens on `address` unless that is empty. */
haul_agent_t rendezvous_agent(int control, const char *address);
/* One more agent like this end's first. Only between ends that one command started. */
haul_agent_t trial_agent(const struct end *end, uint32_t agent_flags, bool progress_thread);
/* Deregisters a region, and repeats the call a few times while it is busy. */
void region_close(haul_region_t region);
/* With NULL `params`, the blob has all the agent's regions. */
void send_blob(int control, haul_agent_t agent, const struct haul_blob_params *params);

/* Sets this end up for the job. Both ends call it at the same time. */
void end_open(struct end *end, const struct job *job);
/* Frees what end_open() made, and keeps the agent. Both ends call it at the same time. */
void end_close(struct end *end);

/* The target's layout for the job, or the initiator's. */
struct layout job_layout(const struct job *job, bool target);
/* Returns whether the job's data flows from this end. */
bool end_is_source(const struct end *end);
/* Changes the source's data. At the destination it does nothing. */
void end_refill(const struct end *end);
/* Returns the number of the destination's bad bytes, and 0 at the source. */
uint64_t end_check(const struct end *end);

/* Waits for a transfer as --wait says, and dies if the other end has gone. */
void await_xfer(const struct end *end, haul_xfer_t xfer);
/* Waits for the next signal as --wait says, and dies if the other end has gone. */
void await_signal(struct end *end);
/* Waits for the next notification as --wait says, and dies if the other end has gone. */
const struct haul_event *await_notification(const struct end *end);
/* NULL if none came in time. */
const struct haul_event *next_notification(const struct end *end, int64_t timeout_us);
/* Repeats while the peer's window is full. */
void send_notification(const struct end *end, haul_peer_t peer, const void *message, size_t length);
/* A post that adds one to the other end's counter. */
struct haul_post_params signal_params(const struct end *end);

/* Dies if the library is of a release without leases. */
void require_leases(void);

/* Obeys orders until ORDER_QUIT. */
void run_target(int control);
/* Returns when the target is ready. */
void give_order(const struct end *end, enum order order, uint64_t argument);
/* Sends the job that follows ORDER_OPEN. */
void put_job(int control, const struct job *job);

#endif
