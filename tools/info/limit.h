/* Finds what limits a trial's rate, by comparing it with trials that differ in one thing. */
#ifndef INFO_LIMIT_H
#define INFO_LIMIT_H

#include "tools/info/trial.h"

struct limit {
    const char *name; /* one word, as the man page lists them */
    const char *advice;
};

/* The trial has worked, and this process has no agent. Returns NULL if the limit cannot be told. */
const struct limit *limit_find(const struct trial *trial, const char *address,
                               unsigned max_streams);

#endif
