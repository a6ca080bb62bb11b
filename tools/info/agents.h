/* Creates the tool's agents, with the options of the command line. */
#ifndef INFO_AGENTS_H
#define INFO_AGENTS_H

#include "tools/common/tool.h"

/* Takes the argument of --option. */
void option_add(char *text);
/* Returns how many options later agents get. */
size_t option_count(void);
/* Returns the value that --option or the environment gives this key, or NULL. */
const char *option_given(const char *key);
/* Gives later agents this value, whatever the user has set. Both strings must last. */
void option_set(const char *key, const char *value);
/* Keeps later agents on loopback, if `address` is there and the user has not said otherwise. */
void option_follow(const char *address);
/* Sets what the agents of a test need, and this `timeout` unless the user has set one. */
void options_for_a_worker(const char *timeout);
/* Keeps later agents from repeating the first one's warnings, unless `log_level` is set. */
void options_hide_warnings(void);
/*
 * Lets later agents listen on any port, for no other machine connects to them. The user's options
 * may name a single port, and a test has many agents.
 */
void options_free_the_ports(void);
/* Makes later agents of this process ignore the user's value. It must have no other thread. */
void option_drop(const char *key);
/* The `count` options in `more` override all others. `flags` are HAUL_AGENT_*. */
int agent_open(const struct haul_option *more, size_t count, uint32_t flags, haul_agent_t *agent);

#endif
