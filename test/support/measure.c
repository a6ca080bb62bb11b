/* Reads an agent's counters, metrics and facts, and what a process uses. */
#include "test/support/support.h"

#include <dirent.h>
#include <time.h>

struct query {
    const char *engine, *name;
    uint64_t sum;
};

struct fact {
    const char *section, *item, *key;
    char value[1024];
};

uint64_t t_counter(haul_agent_t agent, const struct t_buf *buf, size_t offset)
{
    uint64_t value = 0;

    CHECK_OK(haul->counter_read(agent, t_at(buf, offset), &value));
    return value;
}

static void add_metric(const struct haul_metric *metric, void *arg)
{
    struct query *query = arg;

    if (!*metric->peer && !strcmp(metric->name, query->name) &&
        (!query->engine || !strcmp(metric->engine, query->engine)))
        query->sum += metric->value;
}

uint64_t t_metric(haul_agent_t agent, const char *engine, const char *name)
{
    struct query query = {engine, name};

    CHECK_OK(haul->metrics(agent, add_metric, &query));
    return query.sum;
}

static void keep_fact(const char *section, const char *item, const char *key, const char *value,
                      void *arg)
{
    struct fact *fact = arg;

    if (!strcmp(section, fact->section) && !strcmp(item, fact->item) && !strcmp(key, fact->key))
        snprintf(fact->value, sizeof(fact->value), "%s", value);
}

const char *t_fact(haul_agent_t agent, const char *section, const char *item, const char *key)
{
    struct fact *fact = t_alloc(sizeof(*fact));

    *fact = (struct fact){section, item, key};
    CHECK_OK(haul->describe(agent, keep_fact, fact));
    return fact->value;
}

int64_t t_cpu_us(pid_t pid)
{
    struct timespec used;
    clockid_t clock;

    CHECK(!clock_getcpuclockid(pid, &clock) && !clock_gettime(clock, &used));
    return used.tv_sec * INT64_C(1000000) + used.tv_nsec / 1000;
}

int64_t t_count_entries(const char *path)
{
    DIR *folder = opendir(path);
    int64_t count = 0;

    CHECK_THAT(folder, "%s: %m", path);
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

int64_t t_sum_lines(const char *path, const char *key)
{
    FILE *file = fopen(path, "re");
    char line[4096];
    int64_t sum = 0;

    CHECK_THAT(file, "%s: %m", path);
    while (fgets(line, sizeof(line), file)) {
        if (!key)
            sum++;
        else if (!strncmp(line, key, strlen(key)))
            sum += strtoll(line + strlen(key), NULL, 10);
    }
    fclose(file);
    return sum;
}
