/* Calls from many threads, and agents without a thread of their own. */
#include "test/conformance/suite.h"

#include <pthread.h>

#define THREADS 4
#define PART (32 * KIB)

struct worker {
    pthread_t thread;
    const struct t_link *link;
    size_t index;
    uint64_t result;
};

static struct worker *start_workers(const struct t_link *link, void *(*run)(void *))
{
    struct worker *workers = t_alloc(THREADS * sizeof(*workers));

    for (size_t i = 0; i < THREADS; i++) {
        workers[i] = (struct worker){.link = link, .index = i};
        CHECK(!pthread_create(&workers[i].thread, NULL, run, &workers[i]));
    }
    return workers;
}

static uint64_t join_workers(struct worker *workers)
{
    uint64_t sum = 0;

    for (size_t i = 0; i < THREADS; i++) {
        CHECK(!pthread_join(workers[i].thread, NULL));
        sum += workers[i].result;
    }
    return sum;
}

/* Writes new memory to its part of the peer's buffer, reads it back, and says so. */
static void *churn(void *arg)
{
    const struct worker *worker = arg;
    struct t_link link = *worker->link;

    link.buf = t_buf(t_memory(), 2 * PART, 0);
    for (size_t round = 0; round < t_scaled(48); round++) {
        const size_t message[] = {worker->index, round}, length = PART >> round % 12;
        uint64_t seed = 1000 * worker->index + round + 1;
        haul_region_t region = t_region(link.agent, link.buf);

        t_fill(link.buf, seed);
        t_move(&link, HAUL_WRITE, 0, worker->index * PART, length);
        t_move(&link, HAUL_READ, PART, worker->index * PART, length);
        CHECK_BYTES(link.buf, PART, length, seed, 0);
        CHECK_OK(haul->region_deregister(region));
        CHECK_EQ(t_load(link.agent, link.blob), link.peer);
        CHECK_OK(haul->notify(link.peer, message, sizeof(message)));
    }
    return NULL;
}

T_PAIR(guarantee_9_threads_share_an_agent)
{
    struct t_link link = t_link(t_other, THREADS * PART, 0, NULL);
    struct worker *workers = start_workers(&link, churn);
    size_t next[THREADS] = {0}, message[2];

    for (size_t i = 0; i < THREADS * t_scaled(48); i++) {
        memcpy(message, EXPECT_EVENT(link.agent, HAUL_EVENT_NOTIFICATION)->message,
               sizeof(message));
        CHECK(message[0] < THREADS);
        CHECK_EQ(message[1], next[message[0]]++);
    }
    join_workers(workers);
}

/* Sums the numbers that it gets, until one is zero. */
static void *consume(void *arg)
{
    struct worker *worker = arg;
    uint64_t number;

    do {
        memcpy(&number, EXPECT_EVENT(worker->link->agent, HAUL_EVENT_NOTIFICATION)->message,
               sizeof(number));
        worker->result += number;
    } while (number);
    return NULL;
}

T_PAIR(thread_each_event_goes_to_one_waiter)
{
    struct t_link link = t_link(t_other, 4096, 0, NULL);
    uint64_t count = t_scaled(2000);

    if (!t_initiator) {
        CHECK_EQ(join_workers(start_workers(&link, consume)), count * (count + 1) / 2);
        return;
    }
    for (uint64_t i = 1; i <= count + THREADS; i++)
        CHECK_OK(haul->notify(link.peer, &(uint64_t){i <= count ? i : 0}, sizeof(uint64_t)));
}

/* A thread's last error is its own. */
static void *fail_in_own_way(void *arg)
{
    const struct worker *worker = arg;
    struct haul_region_info info = {.size = sizeof(info)};
    char name[32];

    snprintf(name, sizeof(name), "absent-%zu", worker->index);
    CHECK_STATUS(haul->peer_lookup(worker->link->peer, name, 0, &info), HAUL_ENOTFOUND);
    t_sleep(QUIET);
    CHECK_HAS(haul->last_error(), name);
    return NULL;
}

T_PAIR(thread_has_its_own_last_error)
{
    struct t_link link = t_link(t_other, 4096, 0, NULL);

    join_workers(start_workers(&link, fail_in_own_way));
}

static void *wait_forever(void *arg)
{
    const struct worker *worker = arg;
    const struct t_link *link = worker->link;
    struct haul_region_info info = {.size = sizeof(info)};
    const struct haul_event *event;
    int status;

    if (worker->index == 0)
        status = haul->event_next(link->agent, HAUL_FOREVER, &event);
    else if (worker->index == 1)
        status = haul->counter_wait(link->agent, t_at(link->buf, 0), UINT64_MAX, HAUL_FOREVER);
    else if (worker->index == 2)
        status = haul->peer_lookup(link->peer, "absent", HAUL_FOREVER, &info);
    else
        status = try_block(link->peer, HAUL_READ, link->buf->address + 8, link->remote, 8);
    CHECK_THAT(status < 0, "wait %zu gave %s", worker->index, haul->status_name(status));
    return NULL;
}

T_PAIR(thread_waits_end_with_the_agent)
{
    struct t_link link = stalled_link(4096, 0, "busy_timeout=20ms");
    struct worker *workers;
    int status;

    if (!t_initiator)
        return;
    workers = start_workers(&link, wait_forever);
    t_sleep(QUIET);
    CHECK_SOON((status = haul->agent_destroy(link.agent)) != HAUL_EBUSY);
    CHECK_OK(status);
    join_workers(workers);
    t_thaw(t_other);
}

/* The first round loads libraries, which may keep what they open. */
T_PAIR(guarantee_9_agents_leave_no_thread_or_descriptor)
{
    int64_t threads = 0, descriptors = 0;

    for (size_t round = 0; round < 3; round++) {
        struct model model = model_open(MIB, NULL);

        model_move(&model, HAUL_WRITE, &(struct haul_block){0, 0, MIB}, 1);
        t_cleanup();
        if (!round) {
            threads = t_count_entries("/proc/self/task");
            descriptors = t_count_entries("/proc/self/fd");
        }
    }
    CHECK_SOON(t_count_entries("/proc/self/task") <= threads);
    CHECK_SOON(t_count_entries("/proc/self/fd") <= descriptors);
}

/* A barrier that keeps the agent serving. */
static void progress_to_barrier(haul_agent_t agent)
{
    t_send_u64(t_other, 0);
    while (!t_ready(t_other)) {
        CHECK_OK(haul->agent_progress(agent));
        sched_yield();
    }
    t_receive_u64(t_other);
}

/* First the waits drive both agents, then checks and agent_progress() alone. */
T_PAIR(thread_none_of_the_library)
{
    struct t_link link = t_link(t_other, MIB, 0, "progress_thread=off");
    haul_xfer_t xfer = t_prepare_one(&link, HAUL_READ, 0, MIB / 2, MIB / 2);
    int fd, status;

    CHECK_STATUS(haul->event_fd(link.agent, &fd), HAUL_ESTATE);
    CHECK_OK(t_run(xfer, T_NOTIFY("read")));
    EXPECT_MESSAGE(link.agent, "read");
    CHECK_BYTES(link.buf, 0, MIB / 2, other_seed(), MIB / 2);
    progress_to_barrier(link.agent);
    if (t_initiator) {
        xfer = t_prepare_one(&link, HAUL_WRITE, MIB / 2, MIB / 2, MIB / 2);
        CHECK_POSTED(haul->xfer_post(xfer, NULL));
        while ((status = haul->xfer_check(xfer)) == HAUL_PENDING)
            sched_yield();
        CHECK_OK(status);
    }
    progress_to_barrier(link.agent);
    CHECK_BYTES(link.buf, MIB / 2, MIB / 2, T_INITIATOR_SEED, MIB / 2);
    /* Before the harness deregisters, which could wait for a peer that no longer progresses. */
    CHECK_SOON(haul->agent_destroy(link.agent) == HAUL_OK);
}
