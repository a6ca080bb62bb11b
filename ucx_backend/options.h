/* The engine's options. A build without UCX accepts them too. */
#ifndef HW_UCX_OPTIONS_H
#define HW_UCX_OPTIONS_H

#include "plugin/base/options.h"
#include "plugin/base/util.h"

#define UCX_MIN_WINDOW (64 * HW_KIB)

static const struct hw_option_def ucx_options[] = {
    {"ucx_window", HW_OPTION_SIZE, "8M", "staged bytes that one peer may send ahead over UCX", NULL,
     UCX_MIN_WINDOW, HW_GIB},
    {0},
};

#endif
