/*
 * Descriptions and counters for the operator. For the facts about an agent and its engines, the
 * program's function runs under the agent's describe lock, so it must not describe or destroy that
 * agent. For all else it runs with no lock held.
 */
#ifndef HW_ENTRY_REPORT_H
#define HW_ENTRY_REPORT_H

#include "plugin/core/state/agent.h"

/*
 * Reports the facts about an agent, its engines and its machine. If `agent` is NULL, it reports
 * only the options that the environment gives. Returns HAUL_OK or an error.
 */
int hw_describe(struct hw_agent *agent, const struct hw_facts *facts);

/* Reports a blob's agent and regions, but none of its secrets. Fails if the blob is damaged. */
int hw_describe_blob(const void *data, size_t length, const struct hw_facts *facts);

/*
 * Calls `fn` for each of the agent's counters. It takes each session's lock before that. Fails only
 * without memory.
 */
int hw_metrics(struct hw_agent *agent, haul_metric_fn fn, void *arg);

/*
 * Writes the counters as Prometheus text, and stores the size that it needs in `*length`. `buffer`
 * may be NULL. Returns HAUL_ESPACE if it is too small.
 */
int hw_metrics_text(struct hw_agent *agent, char *buffer, size_t *length);

/*
 * Writes the file of the option metrics_dir, if that is set, and keeps rewriting it. Call
 * hw_metrics_file_stop() afterwards, also after a failure.
 */
int hw_metrics_file_start(struct hw_agent *agent);

/* Stops the rewriting, and removes the file. The caller holds no session's lock. */
void hw_metrics_file_stop(struct hw_agent *agent);

#endif
