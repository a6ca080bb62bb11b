/* The threads that share the loops over long arrays of indices. They last until the process ends.
 */
#include "python/binding/indices.h"

struct hw_parallel hp_threads;

static void forget_parent(void)
{
    hp_threads = (struct hw_parallel){0};
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_parent);
}
