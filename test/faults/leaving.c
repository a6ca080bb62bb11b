/* An agent leaves while its peer is out of reach. Its notifications arrive, or the call fails. */
#include "test/faults/rig/net.h"
#include "test/faults/scenes.h"

struct outage {
    struct side *sender;
    struct side *receiver;
};

static struct outage notify_into_an_outage(const char *options, bool sender_was_called)
{
    net_start();

    struct side *sender = SIDE_HERE("sender", text_of("busy_timeout=20ms %s", options));
    struct side *receiver = SIDE_APART("receiver", .own_host = true);

    if (sender_was_called) {
        side_load(receiver, sender);
        ASK(receiver, say_done, 0);
        sender->peer = (haul_peer_t)ASK(sender, expect_done, 0);
    } else {
        side_load(sender, receiver);
        ASK(sender, say_done, 0);
        ASK(receiver, expect_done, 0);
    }
    net_cut(receiver->host);
    ASK(sender, say_done, 0);
    return (struct outage){sender, receiver};
}

static void deliver(step_fn *call, bool sender_was_called, int64_t outage_us)
{
    struct outage outage = notify_into_an_outage("", sender_was_called);

    CHECK_ERROR(ASK(outage.sender, call, 0), HAUL_EBUSY, "have yet to reach \"receiver\"");
    t_sleep(outage_us);
    net_heal(outage.receiver->host);
    insist(outage.sender, call, 0);
    ASK(outage.receiver, expect_done, 0);
}

static void give_up(step_fn *call)
{
    struct outage outage = notify_into_an_outage(short_timeout_option(), false);
    int status;

    CHECK_SOON((status = (int)ASK(outage.sender, call, 0)) != HAUL_EBUSY);
    CHECK_ERROR(status, HAUL_ELOST, "before it had all notifications");
    CHECK_OK(ASK(outage.sender, call, 0));
}

#define OUTAGE_CASE(name, scene)                                                                   \
    static void body_of_##name(void)                                                               \
    {                                                                                              \
        scene;                                                                                     \
    }                                                                                              \
    T_CASE(name)                                                                                   \
    {                                                                                              \
        if (!strcmp(t_config.engine, "ucx"))                                                       \
            t_skip("the link is the same for every engine");                                       \
        net_run(body_of_##name);                                                                   \
    }

OUTAGE_CASE(cut_delays_a_destroy, deliver(call_destroy, false, 0))
OUTAGE_CASE(cut_delays_a_removal, deliver(call_remove, false, 0))
/* It outlasts the receiver's keep-alive, so the receiver calls an agent that is closing. */
OUTAGE_CASE(cut_delays_the_destroy_of_a_target, deliver(call_destroy, true, 2200 * MS))
OUTAGE_CASE(cut_for_good_fails_a_destroy_once, give_up(call_destroy))
OUTAGE_CASE(cut_for_good_fails_a_removal_once, give_up(call_remove))
