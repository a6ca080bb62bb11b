/* The verbs engine's options, which exist also where it is not built. */
#ifndef HV_OPTIONS_H
#define HV_OPTIONS_H

#include "plugin/base/options.h"

extern const struct hw_option_def hv_options[];

#endif
