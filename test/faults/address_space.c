/* A process that has reached `ulimit -v` lives on, also in threads that have not failed before. */
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include "test/faults/rig/usage.h"
#include "test/support/support.h"

#define SIZE (16 * MIB)

static struct rlimit plenty;
static pthread_barrier_t squeezed;

/* Leaves neither address space nor heap. Returns the list of blocks that fill the heap. */
static void **squeeze(void)
{
    void **hoard = NULL;

    CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){0, plenty.rlim_max}));
    for (size_t size = MIB; size >= sizeof(void *); size /= 2)
        for (void **block; (block = malloc(size)); hoard = block)
            *block = hoard;
    return hoard;
}

static void relent(void **hoard)
{
    CHECK(!setrlimit(RLIMIT_AS, &plenty));
    for (void **next; hoard; hoard = next) {
        next = *hoard;
        free(hoard);
    }
}

static void ignore(const struct haul_event *event, void *unused)
{
}

static void *call_for_the_first_time(void *arg)
{
    const struct t_link *link = arg;
    haul_agent_t agent;

    pthread_barrier_wait(&squeezed);

    void **hoard = squeeze();

    CHECK_ERROR(haul->agent_create(NULL, &agent), HAUL_ERESOURCE, "out of memory");
    CHECK_STATUS(haul->event_callback(link->agent, ignore, NULL), HAUL_ERESOURCE);
    CHECK_STATUS(haul->xfer_release(0), HAUL_ESTALE);
    CHECK(haul->last_error()[0]);
    return hoard;
}

T_ROLE(address_space_owner)
{
    struct t_link link = t_link(t_other, SIZE, T_ONE_WAY, "log_level=error");
    pthread_t thread;
    void *hoard;

    CHECK(!getrlimit(RLIMIT_AS, &plenty));
    CHECK(!pthread_barrier_init(&squeezed, NULL, 2));
    CHECK(!pthread_create(&thread, NULL, call_for_the_first_time, &link));
    EXPECT_MESSAGE(link.agent, "hello");
    pthread_barrier_wait(&squeezed);
    CHECK(!pthread_join(thread, &hoard));
    t_barrier(t_other);
    t_barrier(t_other);
    relent(hoard);
    t_barrier(t_other);
    t_barrier(t_other);
    CHECK_BYTES(link.buf, 0, SIZE, T_INITIATOR_SEED, 0);
}

static bool write_again(struct t_link *link, haul_xfer_t xfer)
{
    t_load(link->agent, link->blob);
    return t_run(xfer, NULL) == HAUL_OK;
}

T_CASE(address_space_that_runs_out_ends_no_process)
{
    if (usage_is_inflated())
        t_skip("a sanitizer cannot run without address space");

    /* With one arena, the heap that one thread fills is full for all. */
    struct t_process *owner = t_spawn_with("address_space_owner", "",
                                           (const char *[]){"env", "MALLOC_ARENA_MAX=1", NULL});
    struct t_link link = t_link(owner, SIZE, T_ONE_WAY, "timeout=500ms log_level=error");
    haul_xfer_t xfer = t_prepare_one(&link, HAUL_WRITE, 0, 0, SIZE);

    CHECK_OK(haul->notify(link.peer, "hello", 5));
    t_barrier(owner);
    CHECK(t_run(xfer, T_NOTIFY("late")) != HAUL_PENDING);
    t_barrier(owner);
    t_barrier(owner);
    CHECK_SOON(write_again(&link, xfer));
    t_barrier(owner);
    t_join(owner);
}
