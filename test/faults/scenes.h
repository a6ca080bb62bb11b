/* The moments at which a peer can be lost. Each scene runs with a kill, a freeze and a cut. */
#ifndef FAULTS_SCENES_H
#define FAULTS_SCENES_H

#include "test/faults/rig/steps.h"

struct fault {
    void (*strike)(struct side *victim);
    void (*mend)(struct side *victim); /* NULL for a death, which must show without a deadline */
    bool own_host;
};

void scene_handshake(const struct fault *fault);
void scene_target_in_transfer(const struct fault *fault);
void scene_initiator_in_transfer(const struct fault *fault);
void scene_before_notification(const struct fault *fault);
void scene_retry(const struct fault *fault);
void scene_bystander(const struct fault *fault);

/* The option `timeout` that a case waits out, in microseconds and as text. */
int64_t short_timeout(void);
const char *short_timeout_option(void);

#endif
