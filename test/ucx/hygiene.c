/* UCX leaves the host as it found it. Each role is a process that has not loaded UCX yet. */
#include "config.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "test/ucx/common.h"

struct host {
    struct sigaction actions[SIGSYS + 1];
    stack_t stack;
    sigset_t mask;
    char mmap_code[32];
    size_t environment;
};

static void run_role(const char *role, const char *const *wrapper)
{
    t_join(wrapper ? t_spawn_with(role, "", wrapper) : t_spawn(role, ""));
}

static void copy_to_self(void)
{
    struct t_link link = {.buf = t_buf(T_HOST, 2 * MIB, 1), .agent = t_agent("a", 0, OVER_UCX)};

    t_region(link.agent, link.buf);
    link.peer = t_load(link.agent, t_export(link.agent, NULL));
    link.remote = link.buf->address;
    t_move(&link, HAUL_WRITE, 0, MIB, MIB);
    CHECK_BYTES(link.buf, MIB, MIB, 1, 0);
    CHECK(t_metric(link.agent, "ucx", "messages_received") > 0);
}

static void look_at_host(struct host *host)
{
    for (int number = 1; number <= SIGSYS; number++)
        sigaction(number, NULL, &host->actions[number]);
    sigaltstack(NULL, &host->stack);
    pthread_sigmask(SIG_SETMASK, NULL, &host->mask);
    memcpy(host->mmap_code, dlsym(RTLD_DEFAULT, "mmap"), sizeof(host->mmap_code));
    for (char **variable = environ; *variable; variable++)
        host->environment += strlen(*variable);
}

static void on_hangup(int number)
{
}

static void check_other_threads_block(int number)
{
    DIR *tasks = opendir("/proc/self/task");

    CHECK(tasks);
    for (struct dirent *task; (task = readdir(tasks));) {
        char line[300];

        if (task->d_name[0] == '.' || strtol(task->d_name, NULL, 10) == getpid())
            continue;
        snprintf(line, sizeof(line), "/proc/self/task/%s/status", task->d_name);

        FILE *file = fopen(line, "r");

        while (file && fgets(line, sizeof(line), file))
            if (!strncmp(line, "SigBlk:", 7))
                CHECK(strtoull(line + 7, NULL, 16) >> (number - 1) & 1);
        if (file)
            fclose(file);
    }
    closedir(tasks);
}

T_ROLE(unchanged)
{
    struct host before = {0};
    struct host after = {0};

    CHECK(signal(SIGHUP, on_hangup) != SIG_ERR);
    look_at_host(&before);
    copy_to_self();
    look_at_host(&after);
    for (int number = 1; number <= SIGSYS; number++)
        CHECK_THAT(after.actions[number].sa_handler == before.actions[number].sa_handler,
                   "the handler of signal %d changed", number);
    CHECK(after.stack.ss_sp == before.stack.ss_sp);
    CHECK_EQ(after.stack.ss_flags, before.stack.ss_flags);
    CHECK_EQ(sigismember(&after.mask, SIGINT), sigismember(&before.mask, SIGINT));
    CHECK(!memcmp(after.mmap_code, before.mmap_code, sizeof(after.mmap_code)));
    CHECK_EQ(after.environment, before.environment);
    check_other_threads_block(SIGINT);
}

T_CASE(hygiene_changes_no_handler_code_or_variable)
{
    run_role("unchanged", NULL);
}

static void count_lines(int level, const char *line, void *arg)
{
    if (strstr(line, "UCX: "))
        atomic_fetch_add((atomic_uint *)arg, 1);
}

T_ROLE(talkative)
{
    static atomic_uint lines;
    int output = memfd_create("stdout", 0);

    CHECK(output >= 0 && dup2(output, STDOUT_FILENO) == STDOUT_FILENO);
    CHECK_OK(haul->log_callback(count_lines, &lines));
    copy_to_self();
    t_cleanup();
    fflush(stdout);
    CHECK_EQ(lseek(output, 0, SEEK_END), 0);
    CHECK(lines > 0);
}

T_CASE(hygiene_logs_to_the_callback_and_not_to_stdout)
{
    run_role("talkative",
             (const char *[]){"env", "UCX_LOG_LEVEL=info", "HAULWAY_LOG_LEVEL=debug", NULL});
}

T_ROLE(hosts_own_ucx)
{
    struct sigaction before;
    struct sigaction after;

    CHECK(
        dlopen(UCX_LIBDIR[0] ? UCX_LIBDIR "/libucp.so.0" : "libucp.so.0", RTLD_NOW | RTLD_GLOBAL));
    sigaction(SIGHUP, NULL, &before);
    CHECK(before.sa_handler != SIG_DFL);
    copy_to_self();
    sigaction(SIGHUP, NULL, &after);
    CHECK(after.sa_handler == before.sa_handler);
}

T_CASE(hygiene_leaves_the_handlers_of_a_ucx_that_the_host_loaded)
{
    /* ThreadSanitizer does not survive the patching of mmap(). */
    run_role("hosts_own_ucx", (const char *[]){"env", "UCX_MEM_EVENTS=n", NULL});
}

T_ROLE(no_library)
{
    haul_agent_t agent;

    CHECK_ERROR(t_try_agent("a", 0, OVER_UCX, &agent), HAUL_ENOPATH, "libucp.so.0");
    CHECK_HAS(t_fact(t_agent("b", 0, "engine=auto"), "engine", "ucx", "remedy"), "libucx0");
}

static void remove_path(void *path)
{
    remove(path);
}

T_CASE(hygiene_names_a_library_that_does_not_load)
{
    char *folder = t_alloc(64);
    char *library = t_alloc(128);
    char setting[128];

    if (UCX_LIBDIR[0])
        t_skip("this build finds UCX by its path");
    snprintf(folder, 64, "/tmp/haulway-XXXXXX");
    CHECK(mkdtemp(folder));
    t_defer(remove_path, folder);
    snprintf(library, 128, "%s/libucp.so.0", folder);
    CHECK_EQ(close(creat(t_defer(remove_path, library), 0600)), 0);
    snprintf(setting, sizeof(setting), "LD_LIBRARY_PATH=%s", folder);
    run_role("no_library", (const char *[]){"env", setting, NULL});
}

/* UCX reads ucx.conf as it loads. That is a FIFO here, so the load lasts until we close it. */
static void *edit_environment_during_load(void *fifo)
{
    int fd = open(fifo, O_WRONLY | O_CLOEXEC);

    CHECK(fd >= 0 && !remove(fifo));
    /* The FIFO puts us after the switch of `environ`. This load shows that to ThreadSanitizer. */
    CHECK(__atomic_load_n(&environ, __ATOMIC_ACQUIRE));
    CHECK(!setenv("HOST_CHANGED", "new", 1) && !unsetenv("HOST_REMOVED"));
    if (!strcmp(t_argument, "add"))
        CHECK(!setenv("HOST_ADDED", "new", 1) && !setenv("UCX_DEBUG_SIGNO", "0", 1));
    CHECK_EQ(close(fd), 0);
    return NULL;
}

static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value ? value : "unset";
}

T_ROLE(busy_environment)
{
    const char *added = strcmp(t_argument, "add") ? "unset" : "new";
    char *folder = t_alloc(64);
    char fifo[128];
    pthread_t host;

    snprintf(folder, 64, "/tmp/haulway-XXXXXX");
    CHECK(mkdtemp(folder));
    t_defer(remove_path, folder);
    snprintf(fifo, sizeof(fifo), "%s/ucx.conf", folder);
    CHECK_EQ(mkfifo(fifo, 0600), 0);
    CHECK(!setenv("UCX_CONFIG_DIR", folder, 1));
    CHECK(!setenv("HOST_CHANGED", "old", 1) && !setenv("HOST_REMOVED", "old", 1));
    CHECK(!unsetenv("UCX_HANDLE_ERRORS") && !unsetenv("UCX_DEBUG_SIGNO"));
    CHECK_EQ(pthread_create(&host, NULL, edit_environment_during_load, fifo), 0);
    t_agent("a", 0, OVER_UCX);
    CHECK_EQ(pthread_join(host, NULL), 0);
    CHECK_STR(variable("HOST_CHANGED"), "new");
    CHECK_STR(variable("HOST_REMOVED"), "unset");
    CHECK_STR(variable("HOST_ADDED"), added);
    CHECK_STR(variable("UCX_HANDLE_ERRORS"), "unset");
    CHECK_STR(variable("UCX_DEBUG_SIGNO"), strcmp(t_argument, "add") ? "unset" : "0");
}

T_CASE(hygiene_keeps_a_variable_that_the_host_changes_during_the_load)
{
    t_join(t_spawn("busy_environment", "change"));
}

T_CASE(hygiene_leaves_none_of_its_own_when_the_host_adds_one_during_the_load)
{
    t_join(t_spawn("busy_environment", "add"));
}

/* No worker is made here, so nothing listens, whatever UCX picks. */
T_ROLE(only_loopback)
{
    const char *list = t_fact(t_agent("a", 0, t_argument), "engine", "ucx", "transports");
    const char *first = strstr(list, "tcp/");

    CHECK_HAS(list, "tcp/lo");
    CHECK_THAT(!strstr(first + 1, "tcp/") && !strstr(list, "posix"), "UCX has %s", list);
}

T_CASE(devices_follow_a_loopback_bind)
{
    t_join(t_spawn_with("only_loopback", OVER_UCX " bind=127.0.0.1",
                        (const char *[]){"env", "-u", "UCX_NET_DEVICES", "-u", "UCX_TLS", NULL}));
}

T_CASE(devices_option_beats_the_variable)
{
    t_join(t_spawn_with("only_loopback", OVER_UCX " devices=lo",
                        (const char *[]){"env", "UCX_NET_DEVICES=absent0", NULL}));
}

T_ROLE(bad_setting)
{
    haul_agent_t agent;

    CHECK(t_try_agent("a", 0, OVER_UCX, &agent) < 0);
    CHECK_HAS(haul->last_error(), t_argument);
}

T_CASE(settings_that_ucx_cannot_use_are_named)
{
    t_join(t_spawn_with("bad_setting", "absent", (const char *[]){"env", "UCX_TLS=absent", NULL}));
    t_join(t_spawn_with("bad_setting", "UCX_TCP_RX_SEG_SIZE=12",
                        (const char *[]){"env", "UCX_TCP_RX_SEG_SIZE=12", NULL}));
}
