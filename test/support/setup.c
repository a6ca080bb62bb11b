/* Reads a run's configuration from the environment. */
#include "test/support/internal.h"

#include <dlfcn.h>
#include <limits.h>
#include <unistd.h>

struct t_config t_config;
const struct haul_api *haul;

static const char *const memory_names[] = {"host", "shared", "cuda"};

static const char *text(const char *name, const char *fallback)
{
    const char *value = getenv(name);

    return value && value[0] ? value : fallback;
}

static uint64_t number(const char *name, uint64_t fallback)
{
    const char *value = text(name, NULL);
    uint64_t result;
    char *end;

    if (!value)
        return fallback;
    result = strtoull(value, &end, 0);
    CHECK_THAT(!*end, "%s=%s is not a number", name, value);
    return result;
}

static enum t_memory memory(const char *name, enum t_memory fallback)
{
    const char *value = text(name, memory_names[fallback]);

    for (size_t i = 0; i < T_COUNT(memory_names); i++)
        if (!strcmp(value, memory_names[i]))
            return (enum t_memory)i;
    FAIL("%s=%s is not host, shared or cuda", name, value);
}

static const char *default_library(void)
{
    static char path[PATH_MAX];
    const char *program = t_program();

    snprintf(path, sizeof(path), "%.*s/" HAUL_LIBRARY, (int)(strrchr(program, '/') - program),
             program);
    return access(path, R_OK) ? T_BUILD_DIR "/.libs/" HAUL_LIBRARY : path;
}

void t_config_read(void)
{
    static char engine[32];
    struct t_config *c = &t_config;

    c->library = text("HAUL_TEST_LIBRARY", default_library());
    c->path = text("HAUL_TEST_PATH", "");
    snprintf(engine, sizeof(engine), "%.*s", (int)strcspn(c->path, "/"), c->path);
    c->engine = text("HAUL_TEST_ENGINE", engine[0] ? engine : "auto");
    c->notify = text("HAUL_TEST_NOTIFY", "auto");
    c->options = text("HAUL_TEST_OPTIONS", "");
    c->devices = text("HAUL_TEST_DEVICES", "");
    c->peer_devices = text("HAUL_TEST_PEER_DEVICES", c->devices);
    c->local = memory("HAUL_TEST_LOCAL", T_HOST);
    c->remote = memory("HAUL_TEST_REMOTE", c->local);
    c->gpu = (int)number("HAUL_TEST_GPU", 0);
    c->peer_gpu = (int)number("HAUL_TEST_PEER_GPU", (uint64_t)c->gpu);
    c->scale = (unsigned)number("HAUL_TEST_SCALE", 1);
    c->seed = number("HAUL_TEST_SEED", 1);
    CHECK_THAT(c->scale > 0, "HAUL_TEST_SCALE is 0");

    /* A program started by hand stays on loopback too. */
    setenv("HAULWAY_BIND", "127.0.0.1", 0);
    setenv("UCX_NET_DEVICES", "lo", 0);
}

void *t_load_library(void)
{
    void *library = dlopen(t_config.library, RTLD_NOW | RTLD_LOCAL);
    haul_get_api_fn get_api;

    CHECK_THAT(library, "%s; set HAUL_TEST_LIBRARY", dlerror());
    get_api = (haul_get_api_fn)dlsym(library, "haul_get_api");
    CHECK(get_api);
    haul = get_api(HAUL_ABI_VERSION);
    CHECK(haul);
    return library;
}

enum t_memory t_memory(void)
{
    return t_initiator ? t_config.local : t_config.remote;
}

const char *t_memory_name(enum t_memory kind)
{
    return memory_names[kind];
}

int64_t t_timeout(void)
{
    return INT64_C(20000000) * t_config.scale;
}

size_t t_scaled(size_t amount)
{
    return amount > t_config.scale ? amount / t_config.scale : 1;
}
