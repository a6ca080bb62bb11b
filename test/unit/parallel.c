/* A shared loop runs each piece once, and has ended when it returns, whoever else calls. */
#include "plugin/base/parallel.h"

#include <sched.h>
#include <string.h>

#include "plugin/base/util.h"
#include "test/support/check.h"

#define WIDTH 4
#define MOST 300

static struct hw_parallel threads = {.width = WIDTH};

static void count_piece(void *runs, uint32_t piece)
{
    if (piece % 64 == 63)
        sched_yield();
    ((unsigned char *)runs)[piece]++;
}

static void *run_loops(void *unused)
{
    for (uint32_t count = 0; count < MOST; count++) {
        unsigned char runs[MOST] = {0};

        hw_parallel_run(&threads, count, count_piece, runs);
        for (uint32_t piece = 0; piece < MOST; piece++)
            CHECK_EQ(runs[piece], piece < count);
    }
    return NULL;
}

static void meet_the_others(void *all_running, uint32_t piece)
{
    if (piece < WIDTH)
        pthread_barrier_wait(all_running);
}

int main(void)
{
    pthread_barrier_t all_running;
    pthread_t rival;

    hw_parallel_run(&threads, 8, count_piece, (unsigned char[8]){0});
    CHECK_EQ(threads.started, 0);

    /* Each time, the threads have fallen asleep, and all must wake up for the loop to end. */
    pthread_barrier_init(&all_running, NULL, WIDTH);
    for (int i = 0; i < 3; i++) {
        hw_parallel_run(&threads, MOST, meet_the_others, &all_running);
        while (threads.awake)
            sched_yield();
        nanosleep(&(struct timespec){.tv_nsec = 20 * HW_MS}, NULL);
    }
    CHECK(!pthread_create(&rival, NULL, run_loops, NULL));
    run_loops(NULL);
    CHECK(!pthread_join(rival, NULL));
    CHECK_EQ(threads.started, WIDTH - 1);
    hw_parallel_stop(&threads);
    return 0;
}
