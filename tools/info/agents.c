/* Keeps the options of the command line, and creates agents with them. */
#include "tools/info/agents.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MAX_OPTIONS 64
#define MAX_OWN 16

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

/* The result lasts until the next call. */
static const char *variable_of(const char *key)
{
    static char name[64];

    snprintf(name, sizeof(name), "HAULWAY_%s", key);
    for (char *at = name; *at; at++)
        *at = (char)toupper((unsigned char)*at);
    return name;
}

const char *option_given(const char *key)
{
    return option_value(options, used, key, variable_of(key));
}

void option_set(const char *key, const char *value)
{
    options[used++] = (struct haul_option){key, value};
}

static void option_suggest(const char *key, const char *value)
{
    if (!option_given(key))
        option_set(key, value);
}

void option_drop(const char *key)
{
    size_t kept = 0;

    for (size_t i = 0; i < used; i++)
        if (strcasecmp(options[i].key, key) != 0)
            options[kept++] = options[i];
    used = kept;
    unsetenv(variable_of(key));
}

void option_follow(const char *address)
{
    if (!strncmp(address, "127.", 4) || !strncasecmp(address, "localhost:", 10))
        option_suggest("bind", "127.0.0.1");
    else if (!strncmp(address, "[::1]", 5))
        option_suggest("bind", "[::1]");
}

void options_for_a_worker(const char *timeout)
{
    option_suggest("timeout", timeout);
    option_set("progress_thread", "on");
    /* Stalling a busy GPU would spoil a measurement. */
    option_set("gpu_unmap_after", "idle");
    /* Workers are killed, and would leave their files behind. */
    option_drop("metrics_dir");
    option_drop("listen");
}

void options_hide_warnings(void)
{
    option_suggest("log_level", "error");
}

void options_free_the_ports(void)
{
    static char any_port[256];
    const char *bind = option_given("bind");
    const char *colon = bind ? strrchr(bind, ':') : NULL;

    option_drop("advertise");
    /* An IPv6 address has a port only behind brackets. */
    if (!colon || (colon != strchr(bind, ':') && colon[-1] != ']'))
        return;
    snprintf(any_port, sizeof(any_port), "%.*s:0%s", (int)(colon - bind), bind,
             colon + 1 + strspn(colon + 1, "0123456789-"));
    option_set("bind", any_port);
}

int agent_open(const struct haul_option *more, size_t count, uint32_t flags, haul_agent_t *agent)
{
    const struct haul_agent_params params = {
        .size = sizeof(params), .flags = flags, .options = options, .option_count = used + count};

    for (size_t i = 0; i < count; i++)
        options[used + i] = more[i];
    return haul->agent_create(&params, agent);
}
