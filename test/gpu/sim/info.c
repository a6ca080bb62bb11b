/* Does what haulway-info's kernels do, a step at a time. */
#include "test/gpu/sim/sim.h"

#include <stdlib.h>
#include <string.h>

#include "plugin/base/util.h"
#include "tools/info/kernel.h"

struct launch {
    struct kernel_args args;
    int64_t began;       /* or 0 */
    uint64_t first_word; /* at that time */
};

bool sim_info_has(const char *name)
{
    return !strcmp(name, WATCH_KERNEL) || !strcmp(name, BUSY_KERNEL);
}

void *sim_info_launch(const void *args)
{
    struct launch *launch = calloc(1, sizeof(*launch));

    if (!launch)
        abort();
    memcpy(&launch->args, args, sizeof(launch->args));
    return launch;
}

static uint64_t load(const void *word)
{
    return __atomic_load_n((const uint64_t *)word, __ATOMIC_ACQUIRE);
}

static bool watch(const struct launch *launch, struct kernel_board *board)
{
    const struct kernel_args *args = &launch->args;
    const uint64_t *data = sim_reach(args->data);
    bool is_late = sim_has_fault("late-write");

    if (load(sim_reach(args->trigger)) < args->value) {
        board->gave_up = (uint64_t)(hw_now() - launch->began) > args->nanoseconds;
        return board->gave_up;
    }
    for (uint64_t i = 0; i < args->words; i++)
        if ((is_late && !i ? launch->first_word : data[i]) != pattern_word(args->seed, i))
            board->wrong = i + 1;
    return true;
}

bool sim_info_step(void *state)
{
    struct launch *launch = state;
    struct kernel_board *board = sim_reach(launch->args.board);

    if (!launch->began) {
        launch->began = hw_now();
        launch->first_word = load(sim_reach(launch->args.data));
        for (int i = 0; i < WATCH_BLOCKS; i++)
            __atomic_store_n(&board->started[i], 1, __ATOMIC_RELEASE);
    }

    bool ended = launch->args.trigger ? watch(launch, board)
                                      : load(&board->go) || hw_now() - launch->began > HW_SECOND;

    if (ended)
        free(launch);
    return ended;
}
