/* CUDA streams that wait for a transfer or a counter. */
#ifndef HW_STREAM_H
#define HW_STREAM_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

#include "plugin/core/stream_guard.h"

struct hw_xfer;

LIST_HEAD(hw_stream_waits, hw_stream_wait);

/* Those that wait for a counter. A transfer has a list of its own. */
struct hw_streams {
    pthread_mutex_t lock;
    struct hw_stream_waits waits;
    atomic_bool any;
    bool stopped;
    int64_t polled_at;
    struct hw_stream_guard guard;
};

void hw_streams_init(struct hw_streams *streams);
int hw_stream_wait_xfer(struct hw_xfer *xfer, void *stream);
int hw_stream_wait_counter(struct hw_agent *agent, void *stream, const void *counter,
                           uint64_t value, int64_t timeout_ns);

/* With the session's lock: the transfer has ended with `status`. */
void hw_streams_release(struct hw_xfer *xfer, int status, const char *reason);
/* For the loop. */
bool hw_streams_progress(struct hw_agent *agent, int64_t now);
int64_t hw_streams_rest(struct hw_agent *agent);
void hw_streams_stop(struct hw_agent *agent);

#endif
