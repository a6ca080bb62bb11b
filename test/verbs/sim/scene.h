/* What the cases on the simulated devices share. Both agents of a scene are in this process. */
#ifndef V_SCENE_H
#define V_SCENE_H

#include "test/verbs/rig.h"
#include "test/verbs/sim/sim.h"

#define BASE "engine=verbs notify=tcp "
#define RDMA BASE V_RDMA " "
#define TWO_RAILS "devices=sim0,sim1 "
#define SIZE (3 * MIB)
#define SKEW 40 /* tensors start inside a page */
#define HOST (-1)
#define FAR V_DEVICES /* the second host's first NIC */

struct scene {
    haul_agent_t initiator, target;
    haul_peer_t peer;
    struct t_buf *local, *remote, *counter;
    bool two_hosts; /* the target is on the second */
};

/* A scene with its memory, on those GPUs or HOST. join() then makes its agents. */
struct scene buffers(int local_gpu, int remote_gpu);
/* Makes the scene's two agents, registers its memory, and loads the target. */
void join(struct scene *scene, const char *options);
/* Does buffers() and join(). */
struct scene scene_of(int local_gpu, int remote_gpu, const char *options);
/* Does scene_of() with the target on the second host. */
struct scene two_hosts(int gpu, const char *options);
/* Takes away the NICs whose bits are clear. */
void keep_nics(uint32_t first_host, uint32_t second_host);

/* Prepares a transfer of `count` blocks of `size` bytes, in descending order of address. */
haul_xfer_t scatter(const struct scene *scene, uint32_t op, size_t count, size_t size);
/* Runs such a transfer with these post flags, checks every byte, and returns its report. */
struct haul_xfer_info move(const struct scene *scene, uint32_t op, uint32_t flags, size_t count,
                           size_t size);
/* Does move() for several shapes and flags in both directions, and checks the path. */
void move_every_way(const struct scene *scene, const char *path);
/* Whether the last transfers used all of these NICs and no other. `used` starts at zero. */
bool takes(const struct scene *scene, uint32_t locals, uint32_t remotes, uint32_t used[2]);
/* Moves data until they do. */
void expect_rails(const struct scene *scene, uint32_t locals, uint32_t remotes);

/* Keeps the log's warnings until the case ends. */
void listen_to_log(void);
/* Returns the warnings since listen_to_log(). */
const char *warned(void);

#endif
