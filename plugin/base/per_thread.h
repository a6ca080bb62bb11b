/*
 * Variables of which each thread has its own. The library uses no _Thread_local: in an object that
 * dlopen() loads, glibc allocates those at a thread's first use, and ends the process if it cannot.
 */
#ifndef HW_PER_THREAD_H
#define HW_PER_THREAD_H

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

struct hw_per_thread {
    pthread_key_t key;
    bool has_key;
};

/* Defines a static struct hw_per_thread. A thread's block is freed when the thread ends. */
#define HW_PER_THREAD(name)                                                                        \
    static struct hw_per_thread name;                                                              \
    __attribute__((constructor)) static void create_##name(void)                                   \
    {                                                                                              \
        (name).has_key = !pthread_key_create(&(name).key, free);                                   \
    }                                                                                              \
    struct hw_per_thread

/* Returns the calling thread's block, or NULL if it has none yet. */
static inline void *hw_per_thread_find(const struct hw_per_thread *variable)
{
    return variable->has_key ? pthread_getspecific(variable->key) : NULL;
}

/*
 * Returns the calling thread's block, which starts as zeros, or NULL without memory. Keeps errno.
 */
static inline void *hw_per_thread_get(const struct hw_per_thread *variable, size_t size)
{
    void *block = hw_per_thread_find(variable);

    if (block || !variable->has_key)
        return block;

    int saved = errno;

    block = calloc(1, size);
    if (block && pthread_setspecific(variable->key, block)) {
        free(block);
        block = NULL;
    }
    errno = saved;
    return block;
}

#endif
