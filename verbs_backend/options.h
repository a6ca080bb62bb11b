/* The verbs engine's options, which exist also where it is not built. */
#ifndef HV_OPTIONS_H
#define HV_OPTIONS_H

#include "plugin/base/options.h"

/* The values of the option verbs_signal. */
enum hv_signal_mode { HV_SIGNAL_AUTO, HV_SIGNAL_ATOMIC, HV_SIGNAL_IMMEDIATE };

/* The definitions of the verbs_* options, ended by an empty entry. */
extern const struct hw_option_def hv_options[];

#endif
