/* Reads the UCX engine's facts, and moves data both ways. */
#include "test/ucx/common.h"

#define FACT_SIZE 1024

struct query {
    const char *name;
    char *text;
};

static void take_fact(const char *section, const char *item, const char *key, const char *value,
                      void *arg)
{
    struct query *query = arg;

    if (!strcmp(section, "engine") && !strcmp(item, "ucx") && !strcmp(key, query->name))
        snprintf(query->text, FACT_SIZE, "%s", value);
}

const char *ucx_fact(haul_agent_t agent, const char *key)
{
    struct query query = {key, t_alloc(FACT_SIZE)};

    CHECK_OK(haul->describe(agent, take_fact, &query));
    return query.text;
}

void exchange(struct t_process *target, const struct t_link *link)
{
    size_t half = link->buf->size / 2;

    t_move(link, HAUL_WRITE, 0, 0, half);
    t_move(link, HAUL_READ, half, half, half);
    CHECK_BYTES(link->buf, half, half, T_TARGET_SEED, half);
    t_barrier(target);
    t_join(target);
}

/* The argument is the buffer's size, then the agent's options. */
T_ROLE(exchanger)
{
    char *options;
    size_t size = strtoull(t_argument, &options, 10);
    struct t_link link = t_link(t_other, size, T_ONE_WAY, options + 1);

    t_barrier(t_other);
    CHECK_BYTES(link.buf, 0, size / 2, T_INITIATOR_SEED, 0);
}
