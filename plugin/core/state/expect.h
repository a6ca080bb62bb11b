/* The rounds in which a peer writes, and a counter of ours says how many layers have arrived. */
#ifndef HW_STATE_EXPECT_H
#define HW_STATE_EXPECT_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

struct hw_agent;
struct hw_round;
struct hw_session;

struct hw_expectations {
    pthread_mutex_t lock;
    LIST_HEAD(, hw_expectation) list;
    atomic_bool any;
};

/* It runs the round from here on, and ends it after a failure. `session` may be NULL. */
int hw_expect(struct hw_round *round, struct hw_session *session, const void *counter,
              uint64_t base);
/* The loop calls this while there are any. True if it should do so again without a pause. */
bool hw_expectations_progress(struct hw_agent *agent, int64_t now);
/* For how many nanoseconds the loop may sleep. */
int64_t hw_expectations_next_timeout(const struct hw_agent *agent);

#endif
