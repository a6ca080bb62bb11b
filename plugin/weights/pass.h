/* One pass over boxes of weights, checked and ready for the CPU or a GPU. */
#ifndef HW_WEIGHTS_PASS_H
#define HW_WEIGHTS_PASS_H

#include "plugin/include/haulway.h"
#include "plugin/weights/box.h"

struct hw_pass {
    uint32_t op; /* enum haul_weights_op */
    uint64_t copy;
    struct hw_box *boxes;
    uint64_t box_count;
    uint64_t runs;
    /* Until hw_pass_finish(), a `delta_length` counts the units of the box's records. */
    struct haul_box_result *results;
};

/* Checks the program's boxes, folds their dimensions and zeroes the results. */
int hw_pass_start(struct hw_pass *pass, const struct haul_weights_params *params);
/* Does the pass in host memory, on several threads if it is large. */
void hw_pass_on_cpu(const struct hw_pass *pass);
/* Completes the results and frees the boxes, after hw_pass_start() has succeeded. */
void hw_pass_finish(struct hw_pass *pass);

#endif
