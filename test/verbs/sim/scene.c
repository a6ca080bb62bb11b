/* Two agents on the simulated devices, checked transfers between them, and what they report. */
#include "test/verbs/sim/scene.h"

struct scene buffers(int local_gpu, int remote_gpu)
{
    struct scene scene = {.local = t_buf(T_HOST, SKEW + SIZE, 0),
                          .remote = t_buf(T_HOST, SKEW + SIZE, 0),
                          .counter = t_buf(T_HOST, 8, 0)};

    if (local_gpu != HOST)
        sim_on_gpu(scene.local, local_gpu);
    if (remote_gpu != HOST)
        sim_on_gpu(scene.remote, remote_gpu);
    return scene;
}

void join(struct scene *scene, const char *options)
{
    sim.host = scene->two_hosts;
    scene->target = t_agent("target", 0, options);
    sim.host = 0;
    scene->initiator = t_agent("initiator", 0, options);
    t_region_at(scene->initiator, scene->local, SKEW, SIZE, 0, NULL);
    t_region_at(scene->target, scene->remote, SKEW, SIZE, 0, NULL);
    t_region(scene->target, scene->counter);
    scene->peer = t_load(scene->initiator, t_export(scene->target, NULL));
}

struct scene scene_of(int local_gpu, int remote_gpu, const char *options)
{
    struct scene scene = buffers(local_gpu, remote_gpu);

    join(&scene, options);
    return scene;
}

haul_xfer_t scatter(const struct scene *scene, uint32_t op, size_t count, size_t size)
{
    struct haul_block *blocks = t_alloc(count * sizeof(*blocks));

    for (size_t i = 0; i < count; i++) {
        size_t at = SKEW + (count - 1 - i) * size;

        blocks[i] =
            (struct haul_block){scene->local->address + at, scene->remote->address + at, size};
    }
    return t_prepare(scene->peer, op, blocks, count);
}

/* Checks every byte as soon as the counter, the notification or else the completion shows. */
struct haul_xfer_info move(const struct scene *scene, uint32_t op, uint32_t flags, size_t count,
                           size_t size)
{
    static uint64_t seed = 10;
    haul_xfer_t xfer = scatter(scene, op, count, size);
    struct haul_post_params params = {sizeof(params), flags};
    uint64_t before = t_counter(scene->target, scene->counter, 0);

    if (flags & (HAUL_POST_SIGNAL_ADD | HAUL_POST_SIGNAL_SET)) {
        params.signal_address = scene->counter->address;
        params.signal_value = flags & HAUL_POST_SIGNAL_ADD ? 1 : before + 1;
    }
    t_context("moving %zux%zu with op %u and flags %#x", count, size, op, flags);
    t_fill(op == HAUL_WRITE ? scene->local : scene->remote, ++seed);
    CHECK_POSTED(haul->xfer_post(xfer, &params));
    if (params.signal_address)
        CHECK_OK(
            haul->counter_wait(scene->target, t_at(scene->counter, 0), before + 1, t_timeout()));
    else if (flags)
        EXPECT_MESSAGE(scene->target, "");
    else
        CHECK_OK(haul->xfer_wait(xfer, t_timeout()));
    CHECK_BYTES(op == HAUL_WRITE ? scene->remote : scene->local, SKEW, count * size, seed, SKEW);
    CHECK_OK(haul->xfer_wait(xfer, t_timeout()));
    return t_xfer_info(xfer);
}

void move_every_way(const struct scene *scene, const char *path)
{
    static const size_t shapes[][2] = {{1, 8}, {5, 1000}, {700, 4 * KIB}, {1, SIZE}};
    static const uint32_t flags[] = {0, HAUL_POST_NOTIFY, HAUL_POST_SIGNAL_ADD,
                                     HAUL_POST_SIGNAL_SET};

    for (size_t i = 0; i < T_COUNT(shapes); i++)
        for (size_t k = 0; k < T_COUNT(flags); k++)
            for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++)
                CHECK_HAS(move(scene, op, flags[k], shapes[i][0], shapes[i][1]).path, path);
}

struct scene two_hosts(int gpu, const char *options)
{
    struct scene scene = buffers(gpu, gpu);

    scene.two_hosts = true;
    join(&scene, options);
    return scene;
}

bool takes(const struct scene *scene, uint32_t locals, uint32_t remotes, uint32_t used[2])
{
    if (used[0] & ~locals || used[1] & ~remotes)
        used[0] = used[1] = 0;

    for (int i = 0; i < SIM_NICS * SIM_NICS; i++)
        sim.bytes[i / SIM_NICS][i % SIM_NICS] = 0;
    move(scene, HAUL_WRITE, 0, SIZE / KIB, KIB);
    for (int i = 0; i < SIM_NICS * SIM_NICS; i++) {
        if (sim.bytes[i / SIM_NICS][i % SIM_NICS] > 16 * KIB) {
            used[0] |= 1u << i / SIM_NICS;
            used[1] |= 1u << i % V_DEVICES;
        }
    }
    return used[0] == locals && used[1] == remotes;
}

void expect_rails(const struct scene *scene, uint32_t locals, uint32_t remotes)
{
    uint32_t used[2] = {0};

    CHECK_SOON(takes(scene, locals, remotes, used));
}

void keep_nics(uint32_t first_host, uint32_t second_host)
{
    for (int i = 0; i < SIM_NICS; i++)
        if (!((first_host | second_host << V_DEVICES) >> i & 1))
            sim.nics[i].name[0] = 0;
}

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static char warnings[16384];

static void keep_warning(int level, const char *line, void *arg)
{
    pthread_mutex_lock(&log_lock);
    if (level == HAUL_LOG_WARN)
        snprintf(warnings + strlen(warnings), sizeof(warnings) - strlen(warnings), "%s\n", line);
    pthread_mutex_unlock(&log_lock);
}

static void stop_listening(void *unused)
{
    CHECK_OK(haul->log_callback(NULL, NULL));
}

void listen_to_log(void)
{
    warnings[0] = 0;
    CHECK_OK(haul->log_callback(keep_warning, NULL));
    t_defer(stop_listening, NULL);
}

const char *warned(void)
{
    char *copy = t_alloc(sizeof(warnings));

    pthread_mutex_lock(&log_lock);
    memcpy(copy, warnings, sizeof(warnings));
    pthread_mutex_unlock(&log_lock);
    return copy;
}
