/* Forks and kills workers, and carries their messages over a socket pair. */
#include "tools/info/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* The longest that the parent waits in the middle of a message, and for a process to be gone. */
#define GRACE_SECONDS 1

static int parent = -1;

static bool send_message(int fd, struct facts *message)
{
    size_t length;
    char *bytes = facts_pack(message, &length);
    bool sent = send(fd, &length, sizeof(length), MSG_NOSIGNAL) == sizeof(length);

    for (size_t done = 0; sent && done < length;) {
        ssize_t part = send(fd, bytes + done, length - done, MSG_NOSIGNAL);

        sent = part > 0 || errno == EINTR;
        done += part > 0 ? part : 0;
    }
    free(bytes);
    facts_free(message);
    return sent;
}

static bool receive_all(int fd, void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t part = recv(fd, (char *)bytes + done, length - done, 0);

        if (!part || (part < 0 && errno != EINTR))
            return false;
        done += part > 0 ? part : 0;
    }
    return true;
}

static bool receive_message(int fd, struct facts *message)
{
    size_t length = 0;

    if (!receive_all(fd, &length, sizeof(length)) || length > HAUL_MAX_MESSAGE)
        return false;

    char *bytes = allocate(length, 1);
    bool whole = receive_all(fd, bytes, length);

    facts_unpack(message, bytes, whole ? length : 0);
    free(bytes);
    return whole;
}

int parent_fd(void)
{
    return parent;
}

void parent_send(struct facts *message)
{
    if (!send_message(parent, message))
        _exit(EXIT_FAILURE);
}

struct facts parent_receive(void)
{
    struct facts message = {0};

    if (!receive_message(parent, &message))
        _exit(EXIT_FAILURE);
    return message;
}

static void tell_parent(const char *reason)
{
    struct facts message = {0};

    last_words = NULL;
    note(&message, "died", "yes");
    note(&message, "reason", "%s", reason);
    parent_send(&message);
}

/* A worker that is stuck in the kernel must not keep a pipe from the output open. */
static void become_worker(pid_t parent_pid, int fd)
{
    int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent_pid)
        _exit(EXIT_FAILURE);
    if (nowhere >= 0) {
        dup2(nowhere, STDOUT_FILENO);
        close(nowhere);
    }
    parent = fd;
    last_words = tell_parent;
}

void worker_start(struct worker *worker, void (*body)(const void *arg), const void *arg)
{
    const struct timeval grace = {GRACE_SECONDS};
    pid_t self = getpid();
    int fds[2];

    fflush(stdout);
    /* If it were ignored, the id of a worker that has ended could go to another process. */
    signal(SIGCHLD, SIG_DFL);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) || (worker->pid = fork()) < 0)
        die("cannot start a process: %s", strerror(errno));
    if (!worker->pid) {
        close(fds[0]);
        become_worker(self, fds[1]);
        body(arg);
        _exit(EXIT_SUCCESS);
    }
    close(fds[1]);
    worker->fd = fds[0];
    setsockopt(worker->fd, SOL_SOCKET, SO_RCVTIMEO, &grace, sizeof(grace));
    setsockopt(worker->fd, SOL_SOCKET, SO_SNDTIMEO, &grace, sizeof(grace));
}

void worker_send(const struct worker *worker, struct facts *message)
{
    if (worker->pid)
        send_message(worker->fd, message);
    facts_free(message);
}

int milliseconds_until(double deadline)
{
    double left = deadline - now();

    return left <= 0 ? 0 : left > 3600 ? 3600000 : (int)(left * 1e3) + 1;
}

/* It leaves the process unreaped, so that its id stays ours until worker_stop(). */
static void explain_end(pid_t pid, struct facts *message)
{
    siginfo_t how = {0};

    for (int tries = 0; tries < 20 && !how.si_pid; tries++)
        if (!waitid(P_PID, pid, &how, WEXITED | WNOHANG | WNOWAIT) && !how.si_pid)
            usleep(5000);
    if (how.si_pid && how.si_code != CLD_EXITED)
        note(message, "reason", "its process was killed: %s", strsignal(how.si_status));
    else
        note(message, "reason", "its process has ended");
}

enum reception worker_receive(struct worker *worker, double deadline, struct facts *message)
{
    struct pollfd watch = {worker->fd, POLLIN};

    if (!worker->pid) {
        note(message, "reason", "its process has ended");
        return ENDED;
    }
    while (poll(&watch, 1, milliseconds_until(deadline)) <= 0)
        if (now() >= deadline)
            return TIMED_OUT;
    if (!receive_message(worker->fd, message))
        explain_end(worker->pid, message);
    else if (!*noted(message, "died"))
        return RECEIVED;
    worker_stop(worker);
    return ENDED;
}

void worker_stop(struct worker *worker)
{
    if (!worker->pid)
        return;
    kill(worker->pid, SIGKILL);
    close(worker->fd);
    worker->pid = 0;
}

void workers_reap(void)
{
    double deadline = now() + GRACE_SECONDS;

    for (pid_t gone; (gone = waitpid(-1, NULL, WNOHANG)) >= 0 && now() < deadline;)
        if (!gone)
            usleep(2000);
}
