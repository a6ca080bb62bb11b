/* What a session does at moments that only a scripted peer can hold it in. */
#include <sys/socket.h>

#include "plugin/core/entry/lookup.h"
#include "plugin/core/entry/notify.h"
#include "plugin/core/entry/post.h"
#include "plugin/core/entry/register.h"
#include "plugin/core/entry/revoke.h"
#include "plugin/core/progress/step.h"
#include "test/support/check.h"
#include "test/unit/puppet.h"
#include "test/unit/stored.h"

#define PEER_ID 9

static void say(const char *name)
{
    struct stored frame = stored("frames", name);

    puppet_send(frame.bytes, frame.length);
}

/* The puppet's direct lane is like UCX's: closing its connection does not revoke its keys. */
static void give_a_key(void)
{
    puppet_open(false);
    say("conn");
    say("key_ask");
}

static void time_out(void)
{
    hw_session_lock(puppet.session);
    hw_session_tick(puppet.session, puppet.agent->config.timeout_ns);
    hw_session_unlock(puppet.session);
    puppet_run();
    CHECK_EQ(puppet.session->state, HW_SESSION_ENDED);
}

static void test_silent_peer_keeps_its_key(void)
{
    give_a_key();
    CHECK_EQ(hw_revoke_peer(puppet.agent, PEER_ID), HAUL_EBUSY);
    time_out();
    CHECK_EQ(hw_revoke_peer(puppet.agent, PEER_ID), HAUL_EBUSY);
    CHECK_HAS(hw_error(), "deregister");
    CHECK_EQ(hw_revoke_peer(puppet.agent, PEER_ID + 1), HAUL_OK);

    struct hw_region *region = hw_object_get(puppet.writable, HW_REGION);

    CHECK_EQ(hw_region_deregister(region), HAUL_OK);
    hw_object_put(&region->object);
    CHECK_EQ(hw_revoke_peer(puppet.agent, PEER_ID), HAUL_OK);
    puppet_close();
}

static void test_peer_that_is_known_to_have_stopped(void)
{
    give_a_key();
    say("bye");
    CHECK_EQ(hw_revoke_peer(puppet.agent, PEER_ID), HAUL_OK);
    puppet_close();

    give_a_key();
    nt_link_fail(&puppet.session->link, hw_fail(HAUL_ELOST, "its process has ended"));
    puppet_run();
    CHECK_EQ(hw_revoke_peer(puppet.agent, PEER_ID), HAUL_OK);
    puppet_close();

    /* It acknowledges the revocation, and only then falls silent. */
    give_a_key();
    CHECK_EQ(hw_revoke_peer(puppet.agent, PEER_ID), HAUL_EBUSY);
    say("revoke_ack");
    CHECK_EQ(hw_notify_send(puppet.session, "?", 1, NULL, 0), HAUL_OK);
    time_out();
    CHECK_EQ(hw_revoke_peer(puppet.agent, PEER_ID), HAUL_OK);
    puppet_close();
}

static int post_with_message(size_t length)
{
    static char message[HW_MIB];
    const struct haul_block block = {PUPPET_WRITABLE, PUPPET_WRITABLE, 8};
    const struct haul_xfer_params params = {sizeof(params), 0, HAUL_WRITE, 0, &block, 1};
    const struct haul_post_params post = {sizeof(post), HAUL_POST_NOTIFY, message, length};
    haul_xfer_t handle;

    CHECK_EQ(hw_xfer_prepare(puppet.session, &params, &handle), HAUL_OK);

    struct hw_xfer *xfer = hw_object_get(handle, HW_XFER);
    int status = hw_xfer_post(xfer, &post);

    hw_object_put(&xfer->object);
    return status;
}

/* Opening a channel may load an engine's library, which takes far too long for these calls. */
static void test_full_window_opens_no_engine(void)
{
    struct stored credit = stored("frames", "credit");

    puppet_open(true);
    CHECK_EQ(post_with_message(HW_MIB - 100), HAUL_PENDING);
    CHECK_EQ(post_with_message(1), HAUL_EAGAIN);
    CHECK_EQ(hw_notify_send(puppet.session, "x", 1, NULL, 0), HAUL_EAGAIN);
    CHECK(!puppet.session->channels[0]);

    /* A caller that does nothing but try again still gets the credit. */
    puppet_put(credit.bytes, credit.length);
    CHECK_EQ(post_with_message(1), HAUL_PENDING);
    CHECK(!puppet.session->channels[0]);
    puppet_run();
    CHECK(puppet.session->channels[0]);
    puppet_close();
}

static void test_published_memory_of_a_later_kind(void)
{
    enum { ID = 8, MEMORY = 40 }; /* in the stored frame */
    struct stored frame = stored("frames", "publish");
    struct haul_region_info info;

    puppet_open(true);
    CHECK_EQ(hw_lookup_region(puppet.session, "kv", 0, &info), HAUL_ENOTFOUND);
    frame.bytes[ID] = 3;
    frame.bytes[MEMORY] = 9;
    puppet_send(frame.bytes, frame.length);
    CHECK_EQ(hw_lookup_region(puppet.session, "kv", 0, &info), HAUL_ENOTFOUND);
    frame.bytes[ID] = 4;
    frame.bytes[MEMORY] = HAUL_MEMORY_HOST;
    puppet_send(frame.bytes, frame.length);
    CHECK_EQ(hw_lookup_region(puppet.session, "kv", 0, &info), HAUL_OK);

    /* No release has a kind 0. */
    frame.bytes[MEMORY] = 0;
    puppet_send(frame.bytes, frame.length);
    CHECK_EQ(hw_session_check_open(puppet.session), HAUL_ELOST);
    puppet_close();
}

int main(void)
{
    test_silent_peer_keeps_its_key();
    test_peer_that_is_known_to_have_stopped();
    test_full_window_opens_no_engine();
    test_published_memory_of_a_later_kind();
    return 0;
}
