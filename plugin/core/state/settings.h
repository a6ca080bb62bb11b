/* The options that core itself reads. */
#ifndef HW_STATE_SETTINGS_H
#define HW_STATE_SETTINGS_H

#include <stdint.h>

#include "plugin/base/options.h"

enum hw_staging { HW_STAGING_AUTO, HW_STAGING_OFF, HW_STAGING_ALWAYS };

struct hw_config {
    struct hw_options options; /* core's and the engines' */
    const char *engines;       /* NULL for auto */
    const char *disable;
    enum hw_staging staging;
    int64_t timeout_ns;
    int64_t busy_ns;
    int64_t spin_ns;
    uint32_t sm_budget;
    bool progress_thread;
};

/*
 * Parses the given options and the environment. Returns HAUL_OK or an error. After success, free
 * `config->options` with hw_options_free().
 */
int hw_config_load(struct hw_config *config, const struct haul_option *given, size_t count);

#endif
