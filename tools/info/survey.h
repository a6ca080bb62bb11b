/*
 * What a machine has: the library's description of it, and the facts of rates.h. Its notes are
 * `boot_id`, `engines` and `devices` (the options, if set), `gpus_chosen` (if CUDA_VISIBLE_DEVICES
 * is), those of bus.h, `rdma_ports` (their number in sysfs), and `reason` if the survey did not get
 * to its end.
 */
#ifndef INFO_SURVEY_H
#define INFO_SURVEY_H

#include "tools/info/worker.h"

#define MAX_GPUS 64

/* It starts as zeros. */
struct survey {
    struct worker worker; /* it stays, so that the GPUs' driver need not start again */
    struct facts machine;
};

/* Starts it, and returns once its agent exists. Dies if the options allow none. */
void survey_start(struct survey *survey, double deadline);
/* Waits for the rest. A driver that hangs leaves the facts that came before it. */
void survey_await(struct survey *survey, double deadline);
/* Ends its process, and frees its facts. */
void survey_close(struct survey *survey);

/* Returns how many GPUs the machine has. */
int machine_gpus(const struct facts *machine);
/* Returns whether the machine has said that this engine is unavailable. */
bool machine_lacks(const struct facts *machine, const char *engine);
/* Returns whether its option `devices` names a network interface. */
bool machine_names_interfaces(const struct facts *machine);
/* Returns whether it has RDMA ports that the options do not leave out, whether or not they work. */
bool machine_has_rdma(const struct facts *machine);
/* Returns the engine, if this fact stands for a rail that is in use; else NULL. */
const char *machine_rail(const struct facts *machine, const struct fact *fact);

#endif
