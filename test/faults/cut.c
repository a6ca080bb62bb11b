/* The network between two hosts drops every packet. */
#include "test/faults/rig/net.h"
#include "test/faults/scenes.h"

static void cut_side(struct side *victim)
{
    net_cut(victim->host);
}

static void heal_side(struct side *victim)
{
    net_heal(victim->host);
}

static const struct fault cut = {cut_side, heal_side, true};

static void scene_brief(const struct fault *fault)
{
    struct side *survivor = SIDE_HERE("survivor");
    struct side *victim = SIDE_APART("victim", .own_host = true);

    side_load(survivor, victim);
    expect_working(survivor, victim);
    CHECK(!(t_peer_info(survivor->peer).flags & HAUL_PEER_SAME_HOST));
    fault->strike(victim);
    ASK(survivor, prepare_whole, HAUL_WRITE);
    CHECK_POSTED(ASK(survivor, post, 0));
    CHECK_STATUS(haul->xfer_wait(survivor->xfer, 300 * MS), HAUL_PENDING);
    fault->mend(victim);
    ASK(survivor, expect_end, HAUL_OK);
    ASK(victim, expect_done, 0);
    ASK(victim, expect_filled, survivor->card.seed);
}

#define CUT_CASE(name, scene)                                                                      \
    static void body_of_##name(void)                                                               \
    {                                                                                              \
        net_start();                                                                               \
        scene(&cut);                                                                               \
    }                                                                                              \
    T_CASE(name)                                                                                   \
    {                                                                                              \
        net_run(body_of_##name);                                                                   \
    }

CUT_CASE(cut_in_handshake, scene_handshake)
CUT_CASE(cut_target_in_transfer, scene_target_in_transfer)
CUT_CASE(cut_initiator_in_transfer, scene_initiator_in_transfer)
CUT_CASE(cut_before_notification, scene_before_notification)
CUT_CASE(cut_and_retry, scene_retry)
CUT_CASE(cut_spares_other_peers, scene_bystander)
CUT_CASE(cut_briefly_loses_nothing, scene_brief)
