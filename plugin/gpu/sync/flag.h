/*
 * A word of pinned memory through which a stream and the host tell each other how far they are.
 * Polling one takes no call of the driver, which another thread may have locked.
 *
 * The word only ever counts up, so a flag can be reused before a stream has seen it raised.
 */
#ifndef HW_GPU_FLAG_H
#define HW_GPU_FLAG_H

#include <stdatomic.h>

#include "plugin/gpu/device/device.h"

struct hw_gpu_flag_line {
    _Atomic uint32_t word;
    uint64_t payload; /* a value that the GPU hands over with the flag */
};

struct hw_gpu_flag {
    struct hw_gpu_device *device;
    struct hw_gpu_flag_line *line;
    uint32_t goal;             /* the flag is up when the word has this value */
    CUstream stream;           /* the one that raises it */
    int64_t checked;           /* when that stream was last known to be well */
    bool is_work;              /* it counts in hw_gpu_device.unfinished */
    uint32_t number;           /* unique on its GPU */
    _Atomic uint64_t poisoned; /* one more than the last goal that lay behind a failed hold, or 0 */
    SLIST_ENTRY(hw_gpu_flag) in_list;
};

/* Takes a flag from the GPU's pool. It is up. */
int hw_gpu_flag_get(struct hw_gpu_device *device, struct hw_gpu_flag **flag);
/* Gives a flag back, even if a stream has yet to raise it. Ignores NULL. */
void hw_gpu_flag_put(struct hw_gpu_flag *flag);
/* Returns the GPU's flag with that number, whoever has it now, or NULL. */
struct hw_gpu_flag *hw_gpu_flag_at(struct hw_gpu_device *device, uint32_t number);
/* Sets `invalid` in the pool's flags that this stream was told to raise after the time `since`. */
void hw_gpu_flags_poison(struct hw_gpu_device *device, CUstream stream, int64_t since);
void hw_gpu_flags_free(struct hw_gpu_device *device);

/*
 * Lowers the flag, and has `stream` raise it after the work that is queued now. Call it in a scope.
 * After a failure the flag stays up.
 */
int hw_gpu_flag_record(struct hw_gpu_flag *flag, CUstream stream);
/* HAUL_PENDING while it is down. After a failure the stream does no more work. */
int hw_gpu_flag_poll(struct hw_gpu_flag *flag);
/* Polls until it is up. Never for the progress loop. */
int hw_gpu_flag_wait(struct hw_gpu_flag *flag);

/* Lowers it, and makes the stream wait for hw_gpu_flag_raise(). After a failure it stays up. */
int hw_gpu_flag_block(struct hw_gpu_flag *flag, CUstream stream);
void hw_gpu_flag_raise(struct hw_gpu_flag *flag);

#endif
