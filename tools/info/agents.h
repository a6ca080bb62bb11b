/* Creates the tool's agents, with the options of the command line. */
#ifndef INFO_AGENTS_H
#define INFO_AGENTS_H

#include "tools/common/tool.h"

/* Takes the argument of --option. */
void option_add(char *text);
/* Returns how many options later agents get. */
size_t option_count(void);
/* Gives later agents this value, unless --option or the environment's `variable` has one. */
void option_suggest(const char *key, const char *variable, const char *value);
/* Keeps later agents on loopback, if `address` is there and the user has not said otherwise. */
void option_follow(const char *address);
/* The `count` options in `more` override all others. */
int agent_open(const struct haul_option *more, size_t count, haul_agent_t *agent);

#endif
