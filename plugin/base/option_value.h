/* Reads one option's value the way people type it. */
#ifndef HW_OPTION_VALUE_H
#define HW_OPTION_VALUE_H

#include "plugin/base/options.h"

/* `text` is trimmed. The error says what was expected, and leaves naming the option to the caller.
 */
int hw_option_value(const struct hw_option_def *def, const char *text, int64_t *number);

#endif
