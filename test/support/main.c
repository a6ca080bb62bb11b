/* A supervisor forks a worker that runs the cases, and forks another after each failure. */
#include "test/support/internal.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define CASE_SECONDS 60

static const struct t_case **chosen;
static unsigned chosen_count;

static bool has_prefix(const char *name, const char *prefix)
{
    return !strncmp(name, prefix, strlen(prefix));
}

static bool is_chosen(const struct t_case *entry, char **patterns)
{
    bool any = false, match = false;

    for (; *patterns; patterns++) {
        if (**patterns == '-') {
            if (has_prefix(entry->name, *patterns + 1))
                return false;
        } else {
            any = true;
            match |= has_prefix(entry->name, *patterns);
        }
    }
    return entry->kind != T_KIND_ROLE && (match || !any);
}

static void choose(char **patterns)
{
    size_t count = 1;

    for (const struct t_case *entry = t_cases; entry; entry = entry->next)
        count++;
    chosen = calloc(count, sizeof(const struct t_case *));
    CHECK(chosen);
    for (const struct t_case *entry = t_cases; entry; entry = entry->next)
        if (is_chosen(entry, patterns))
            chosen[chosen_count++] = entry;
    CHECK_THAT(chosen_count, "no case matches; try --list");
}

static void enter(void)
{
    t_watch_join();
    if (!&t_loads_library_itself)
        t_load_library();
}

static int run_role(const char *role, const char *argument)
{
    static struct t_process parent = {.fd = T_CHANNEL_FD, .name = "parent"};
    struct pollfd channel = {.fd = T_CHANNEL_FD};

    /* The channel shows whether the parent died before the signal was asked for. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (poll(&channel, 1, 0))
        return 1;
    fcntl(T_CHANNEL_FD, F_SETFD, FD_CLOEXEC);
    parent.pid = getppid();
    t_initiator = false;
    t_other = &parent;
    t_who = role;
    t_argument = argument;
    t_watch_attach();
    enter();
    t_role_run(role);
    return 0;
}

/* Why this machine cannot run the configuration at all, or NULL. */
static const char *missing_hardware(void)
{
    return t_config.local == T_CUDA || t_config.remote == T_CUDA ? t_cuda_missing() : NULL;
}

static int run_worker(void)
{
    const char *missing;

    enter();
    missing = missing_hardware();
    if (missing) {
        printf("skip  every case: %s\n", missing);
        t_watch->next = chosen_count;
    }
    for (; t_watch->next < chosen_count; t_watch->next++) {
        const struct t_case *entry = chosen[t_watch->next];
        int64_t start = t_now();
        const char *skipped;

        t_deadline(CASE_SECONDS);
        skipped = t_case_run(entry);
        if (skipped)
            printf("skip  %s: %s\n", entry->name, skipped);
        else
            printf("ok    %s (%" PRId64 " ms)\n", entry->name, (t_now() - start) / 1000);
        t_watch->passed += !skipped;
    }
    t_case_finish();
    return 0;
}

static void report_failure(int status)
{
    const char *name = t_watch->next < chosen_count ? chosen[t_watch->next]->name : "at exit";

    if (WIFSIGNALED(status))
        printf("FAIL  %s: %s\n", name, strsignal(WTERMSIG(status)));
    else
        printf("FAIL  %s\n", name);
}

static int supervise(void)
{
    pid_t supervisor = getpid();
    unsigned failed = 0;

    for (; t_watch->next < chosen_count; t_watch->next++) {
        pid_t pid;
        int status;

        t_watch->marks_used = 0;
        t_deadline(CASE_SECONDS);
        pid = fork();
        CHECK(pid >= 0);
        if (!pid) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            return getppid() == supervisor ? run_worker() : 1;
        }
        status = t_watch_child(pid);
        if (status) {
            report_failure(status);
            failed++;
        }
    }
    printf("%u passed, %u skipped, %u failed\n", t_watch->passed,
           chosen_count - t_watch->passed - (failed < chosen_count ? failed : chosen_count),
           failed);
    return failed ? 1 : t_watch->passed ? 0 : T_EXIT_SKIP;
}

int main(int argc, char **argv)
{
    const char *mode = argc > 1 && has_prefix(argv[1], "--") ? argv[1] : NULL;

    setvbuf(stdout, NULL, _IOLBF, 0);
    t_config_read();
    if (mode && !strcmp(mode, "--role") && argc == 4)
        return run_role(argv[2], argv[3]);
    choose(argv + (mode ? 2 : 1));
    t_watch_create();
    if (!mode)
        return supervise();
    if (!strcmp(mode, "--no-fork"))
        return run_worker();
    CHECK_THAT(!strcmp(mode, "--list"), "usage: %s [--list | --no-fork] [PREFIX | -PREFIX]...",
               argv[0]);
    for (unsigned i = 0; i < chosen_count; i++)
        puts(chosen[i]->name);
    return 0;
}
