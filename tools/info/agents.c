/* Keeps the options of the command line, and creates agents with them. */
#include "tools/info/agents.h"

#include <string.h>
#include <strings.h>

#define MAX_OPTIONS 64
#define MAX_OWN 8

static struct haul_option options[MAX_OPTIONS + MAX_OWN];
static size_t used;

void option_add(char *text)
{
    if (used == MAX_OPTIONS)
        refuse("more than %d options", MAX_OPTIONS);
    options[used++] = parse_option(text);
}

size_t option_count(void)
{
    return used;
}

void option_suggest(const char *key, const char *variable, const char *value)
{
    if (!option_value(options, used, key, variable))
        options[used++] = (struct haul_option){key, value};
}

void option_follow(const char *address)
{
    if (!strncmp(address, "127.", 4) || !strncasecmp(address, "localhost:", 10))
        option_suggest("bind", "HAULWAY_BIND", "127.0.0.1");
    else if (!strncmp(address, "[::1]", 5))
        option_suggest("bind", "HAULWAY_BIND", "[::1]");
}

int agent_open(const struct haul_option *more, size_t count, haul_agent_t *agent)
{
    const struct haul_agent_params params = {
        .size = sizeof(params), .options = options, .option_count = used + count};

    for (size_t i = 0; i < count; i++)
        options[used + i] = more[i];
    return haul->agent_create(&params, agent);
}
