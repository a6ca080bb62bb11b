/*
 * Child processes, and their messages. All calls of the library and the drivers are made in those,
 * so that the first process can give up on one that hangs, and has no thread when it forks.
 */
#ifndef INFO_WORKER_H
#define INFO_WORKER_H

#include <sys/types.h>

#include "tools/info/facts.h"

struct worker {
    pid_t pid; /* 0 unless it runs */
    int fd;
};

enum reception { RECEIVED, TIMED_OUT, ENDED };

/*
 * Forks a worker that runs `body`. If it dies with an error, its last message has the notes `died`
 * and `reason`. It is killed when this process ends.
 */
void worker_start(struct worker *worker, void (*body)(const void *arg), const void *arg);
/* Sends the message and frees it. A failure shows at the next worker_receive(). */
void worker_send(const struct worker *worker, struct facts *message);
/*
 * Waits until the deadline, which is a value of now(), and appends the next message. When the
 * worker has ended, it is stopped, and the note `reason` says how.
 */
enum reception worker_receive(struct worker *worker, double deadline, struct facts *message);
/* Kills the worker, if it runs, and does not wait for it. */
void worker_stop(struct worker *worker);
/* Waits a moment for the killed workers to be gone, so that their ports and memory are free. */
void workers_reap(void);
/* Returns the milliseconds until a deadline, for poll(). */
int milliseconds_until(double deadline);

/* In a worker: returns the descriptor on which its parent's messages arrive. */
int parent_fd(void);
/* In a worker: sends the message to the parent, and frees it. */
void parent_send(struct facts *message);
/* In a worker: waits for the parent's next message. It exits if the parent has gone. */
struct facts parent_receive(void);

#endif
