/* Reads an agent's counters, metrics and facts, and what a process uses. */
#ifndef T_MEASURE_H
#define T_MEASURE_H

#include "test/support/buffer.h"
#include "test/support/process.h"

/* Returns the counter at `offset` in a buffer that the agent has registered. */
uint64_t t_counter(haul_agent_t agent, const struct t_buf *buf, size_t offset);
/* Sums a metric of one engine, or of all if `engine` is NULL. Those for one peer are left out. */
uint64_t t_metric(haul_agent_t agent, const char *engine, const char *name);
/* Returns what describe() says of the item under that key, or "". It lasts until the case ends. */
const char *t_fact(haul_agent_t agent, const char *section, const char *item, const char *key);
/* Returns the CPU time that a process has used, in microseconds. 0 stands for this process. */
int64_t t_cpu_us(pid_t pid);
/* Counts the entries of a folder such as /proc/self/fd, without those that start with a dot. */
int64_t t_count_entries(const char *path);
/* Adds up the numbers that follow `key` at the start of a line. With no key, counts the lines. */
int64_t t_sum_lines(const char *path, const char *key);

#endif
