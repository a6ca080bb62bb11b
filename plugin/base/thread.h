/* Creates the threads of the library and of the Python binding. */
#ifndef HW_THREAD_H
#define HW_THREAD_H

#include <pthread.h>

/*
 * Starts a named thread that takes none of the signals which are sent to the process. Returns 0 or
 * an errno.
 */
int hw_thread_create(pthread_t *thread, const char *name, void *(*run)(void *), void *arg);

#endif
