#include "plugin/base/copy.h"

#include <string.h>

#include "plugin/base/util.h"

void hw_copy_portable(const struct hw_piece *pieces, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (i + 4 < count) {
            __builtin_prefetch(hw_pointer(pieces[i + 4].from));
            __builtin_prefetch(hw_pointer(pieces[i + 4].to), 1);
        }
        if (pieces[i].length)
            memmove(hw_pointer(pieces[i].to), hw_pointer(pieces[i].from), pieces[i].length);
    }
}

void hw_copy(const struct hw_piece *pieces, size_t count, enum hw_copy_mode mode)
{
    hw_copy_portable(pieces, count);
}
