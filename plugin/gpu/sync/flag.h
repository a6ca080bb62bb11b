/*
 * A flag is a word of pinned memory through which a stream and the host tell each other how far
 * they have got. Polling one needs no call of the driver, which another thread may have locked.
 *
 * The word only counts up, so a flag can be reused before a stream has seen it raised. Between
 * hw_gpu_flag_get() and hw_gpu_flag_put() it has one owner, whose calls must not overlap.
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
    int64_t checked;           /* when that stream was last known not to have failed */
    bool is_work;              /* it counts in hw_gpu_device.unfinished */
    uint32_t number;           /* unique on its GPU */
    _Atomic uint64_t poisoned; /* one more than the last goal that lay behind a failed hold, or 0 */
    SLIST_ENTRY(hw_gpu_flag) in_list;
};

/* Takes a flag from the GPU's pool. The flag is up. Takes the device's `lock`. Returns a status. */
int hw_gpu_flag_get(struct hw_gpu_device *device, struct hw_gpu_flag **flag);

/*
 * Returns a flag to the pool, even if a stream has yet to raise it. Ignores NULL. Takes the
 * device's `lock`.
 */
void hw_gpu_flag_put(struct hw_gpu_flag *flag);

/*
 * Returns the GPU's flag with that number, whoever owns it now, or NULL. Takes the device's `lock`.
 */
struct hw_gpu_flag *hw_gpu_flag_at(struct hw_gpu_device *device, uint32_t number);

/*
 * Sets `poisoned` in the pooled flags that `stream` was told to raise after the time `since`, so
 * that their marks fail. Takes the device's `lock`.
 */
void hw_gpu_flags_poison(struct hw_gpu_device *device, CUstream stream, int64_t since);

/* Frees all flags of a device that is closing, and that no other thread uses. */
void hw_gpu_flags_free(struct hw_gpu_device *device);

/*
 * Lowers the flag, and has `stream` raise it after the work that is queued now. The GPU's context
 * must be current (see scope.h). Returns a status; after an error the flag stays up.
 */
int hw_gpu_flag_record(struct hw_gpu_flag *flag, CUstream stream);

/*
 * Returns HAUL_PENDING while the flag is down, HAUL_OK once it is up, or an error if its stream has
 * failed and will do no more work.
 */
int hw_gpu_flag_poll(struct hw_gpu_flag *flag);

/*
 * Polls until the flag is up or its stream has failed, and returns the status. The progress loop
 * must not call it.
 */
int hw_gpu_flag_wait(struct hw_gpu_flag *flag);

/*
 * Lowers the flag, and makes `stream` wait until hw_gpu_flag_raise(). Returns a status; after an
 * error the flag stays up.
 */
int hw_gpu_flag_block(struct hw_gpu_flag *flag, CUstream stream);

/* Raises the flag from the host, which lets a blocked stream go on. It does not call the driver. */
void hw_gpu_flag_raise(struct hw_gpu_flag *flag);

#endif
