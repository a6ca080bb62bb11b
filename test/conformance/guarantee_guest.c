/* Guarantee 9: a good guest. Thread safety has threads.c. */
#include "test/conformance/suite.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

/* From before the library was loaded; a sanitizer has handlers of its own. */
static struct sigaction first_actions[NSIG];

__attribute__((constructor)) static void remember_actions(void)
{
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &first_actions[number]);
}

/* A success, a failure and a notification. */
static struct t_link do_some_work(const char *options)
{
    struct model model = model_open(MIB, options);

    for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++)
        model_move(&model, op, scattered(64, 8 * KIB, op), 64);
    CHECK_STATUS(try_block(model.link.peer, HAUL_WRITE, 8, 8, 8), HAUL_ERANGE);
    return model.link;
}

T_PAIR(guarantee_9_no_signal_handler)
{
    sigset_t before, after;

    pthread_sigmask(SIG_SETMASK, NULL, &before);
    do_some_work(NULL);
    pthread_sigmask(SIG_SETMASK, NULL, &after);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction now;

        t_context("looking at %s", strsignal(number));
        if (!sigaction(number, NULL, &now))
            CHECK(now.sa_handler == first_actions[number].sa_handler);
        CHECK_EQ(sigismember(&after, number), sigismember(&before, number));
    }
}

static void ignore_line(int level, const char *line, void *arg)
{
}

T_PAIR(guarantee_9_nothing_on_stdout)
{
    int saved = dup(STDOUT_FILENO), capture = memfd_create("stdout", MFD_CLOEXEC);
    char text[256] = "";

    CHECK(saved >= 0 && capture >= 0);
    CHECK(dup2(capture, STDOUT_FILENO) >= 0);
    CHECK_OK(haul->log_callback(ignore_line, NULL));
    do_some_work("log_level=debug");
    t_barrier(t_other);
    t_cleanup();
    restore_log();
    fflush(stdout);
    CHECK(dup2(saved, STDOUT_FILENO) >= 0);
    CHECK(pread(capture, text, sizeof(text) - 1, 0) >= 0);
    CHECK_STR(text, "");
    close(capture);
    close(saved);
}

/* Under 2% of a core. A thread that polls gets more than that even on a busy machine. */
static bool is_idle_in(haul_agent_t waiter)
{
    int64_t span = INT64_C(100000) * t_config.scale, start = t_cpu_us(0);

    if (waiter)
        EXPECT_NO_EVENT(waiter, span);
    else
        t_sleep(span);
    return t_cpu_us(0) - start < span / 50;
}

T_PAIR(guarantee_9_idle_uses_no_cpu)
{
    struct t_link link = do_some_work(NULL);

    CHECK_SOON(is_idle_in(0));
    CHECK_SOON(is_idle_in(link.agent));
}

static void *current_context(void)
{
    int (*get)(void **) = (int (*)(void **))t_cuda_symbol("cuCtxGetCurrent");
    void *context = NULL;

    CHECK_EQ(get(&context), 0);
    return context;
}

T_PAIR(guarantee_9_cuda_context_is_kept)
{
    void *ours;

    if (t_config.local != T_CUDA && t_config.remote != T_CUDA)
        t_skip("the configuration has no GPU memory");
    do_some_work(NULL);
    CHECK(!current_context());
    t_cuda_push();
    ours = current_context();
    do_some_work(NULL);
    t_barrier(t_other);
    t_cleanup();
    CHECK(current_context() == ours);
    t_cuda_pop();
    CHECK(!current_context());
}
