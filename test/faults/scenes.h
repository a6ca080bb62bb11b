/* The moments at which a peer can be lost. Each scene runs with a kill, a freeze and a cut. */
#ifndef FAULTS_SCENES_H
#define FAULTS_SCENES_H

#include "test/faults/rig/steps.h"

struct fault {
    void (*strike)(struct side *victim);
    void (*mend)(struct side *victim); /* NULL for a death, which must show without a deadline */
    bool own_host;
};

/* The target is lost before the handshake has ended. */
void scene_handshake(const struct fault *fault);
/* The target is lost during a write, and then during a read. */
void scene_target_in_transfer(const struct fault *fault);
/* The initiator is lost during a write. */
void scene_initiator_in_transfer(const struct fault *fault);
/* The initiator is lost after its data has arrived, and before its notification has. */
void scene_before_notification(const struct fault *fault);
/* A write fails, and is retried while its bytes are still on the way. */
void scene_retry(const struct fault *fault);
/* Transfers with a third agent go on while a peer is lost. */
void scene_bystander(const struct fault *fault);

/* Returns the option `timeout` that a case waits out, in microseconds. */
int64_t short_timeout(void);
/* Returns short_timeout() as the text of an option. */
const char *short_timeout_option(void);

#endif
