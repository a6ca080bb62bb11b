/* A new thread inherits its creator's signal mask, so that is changed for the moment. */
#include "plugin/base/thread.h"

#include <signal.h>

#include "plugin/base/util.h"

int hw_thread_create(pthread_t *thread, const char *name, void *(*run)(void *), void *arg)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    sigset_t all;
    sigset_t saved;

    sigfillset(&all);
    /* A blocked fault would kill the process without the host's crash handler. */
    for (size_t i = 0; i < HW_COUNT(faults); i++)
        sigdelset(&all, faults[i]);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    int error = pthread_create(thread, NULL, run, arg);

    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    if (!error)
        pthread_setname_np(*thread, name);
    return error;
}
