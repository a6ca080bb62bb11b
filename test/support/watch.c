/* The watchdog is a process, so that the tested ones get no thread or signal handler from it. */
#include "test/support/internal.h"

#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

struct t_watch *t_watch;
int t_watch_fd = T_WATCH_FD;

static const char anchor[] = "";
static struct t_mark *own_mark;

static void map_page(void)
{
    void *page = mmap(NULL, sizeof(*t_watch), PROT_READ | PROT_WRITE, MAP_SHARED, t_watch_fd, 0);

    CHECK(page != MAP_FAILED);
    t_watch = page;
}

/* Above the numbers that a started process gets its descriptors on. */
static void keep_fd(int fd)
{
    t_watch_fd = fcntl(fd, F_DUPFD_CLOEXEC, T_WATCH_FD + 1);
    CHECK(t_watch_fd >= 0);
    close(fd);
}

void t_watch_create(void)
{
    keep_fd(memfd_create("watchdog", MFD_CLOEXEC));
    CHECK(!ftruncate(t_watch_fd, sizeof(*t_watch)));
    map_page();
}

void t_watch_attach(void)
{
    keep_fd(T_WATCH_FD);
    map_page();
}

void t_watch_join(void)
{
    unsigned index = t_watch->marks_used++;

    if (index >= T_COUNT(t_watch->marks))
        return;
    own_mark = &t_watch->marks[index];
    own_mark->pid = getpid();
    T_HERE();
}

/* Relaxed, so that a check adds no ordering that would hide a race from ThreadSanitizer. */
void t_watch_mark(const char *file, int line)
{
    if (!own_mark)
        return;
    atomic_store_explicit(&own_mark->file, (intptr_t)file - (intptr_t)anchor, memory_order_relaxed);
    atomic_store_explicit(&own_mark->line, line, memory_order_relaxed);
}

void t_deadline(unsigned seconds)
{
    t_watch->deadline = t_now() + INT64_C(1000000) * seconds * t_config.scale;
}

static void report_marks(void)
{
    for (unsigned i = 0; i < t_watch->marks_used && i < T_COUNT(t_watch->marks); i++) {
        const struct t_mark *mark = &t_watch->marks[i];

        if (!kill(mark->pid, 0))
            fprintf(stderr, "%s:%d: watchdog: process %d got this far\n",
                    (const char *)((intptr_t)anchor + mark->file), mark->line, mark->pid);
    }
}

int t_watch_child(pid_t pid)
{
    int status = 0;

    while (!waitpid(pid, &status, WNOHANG)) {
        if (t_now() > t_watch->deadline) {
            report_marks();
            kill(pid, SIGKILL);
            waitpid(pid, &status, 0);
            break;
        }
        t_sleep(20000);
    }
    return status;
}
