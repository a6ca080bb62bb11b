/* Mailboxes take their notifications out of an agent's events. */
#include <pthread.h>

#include "test/support/support.h"

struct letter {
    uint64_t address;
    char text[16000];
};

static haul_agent_t owner;
static uint64_t address;

/* Opens the mailbox, and returns another agent's handle for its owner. */
static haul_peer_t set_up(void)
{
    owner = t_agent("owner", 0, "notify_window=64KiB");
    CHECK_OK(haul->mailbox_open(owner, &address));
    return t_load(t_agent("sender", 0, NULL), t_export(owner, NULL));
}

T_CASE(only_its_own_notifications_go_there)
{
    haul_peer_t peer = set_up();
    struct letter letter = {address, "first"};
    const struct haul_event *event;

    CHECK_OK(haul->notify(peer, &letter, sizeof(letter)));
    CHECK_OK(haul->notify(peer, &letter, sizeof(address) - 1));
    CHECK_OK(haul->notify(peer, "for the program", 15));
    CHECK_EQ(EXPECT_EVENT(owner, HAUL_EVENT_NOTIFICATION)->message_length, sizeof(address) - 1);
    EXPECT_MESSAGE(owner, "for the program");
    CHECK_OK(haul->mailbox_next(owner, address, t_timeout(), &event));
    CHECK_STR((const char *)event->message + sizeof(address), "first");
    CHECK_STR(event->peer_name, "sender");
    haul->event_free(event);
    CHECK_STATUS(haul->mailbox_next(owner, address, 1000, &event), HAUL_PENDING);
    CHECK_STATUS(haul->mailbox_next(owner, address + 1, 0, &event), HAUL_ESTALE);
    /* The agent's end frees this one. */
    CHECK_OK(haul->notify(peer, &letter, sizeof(letter)));
}

T_CASE(a_closed_one_drops_notifications_and_gives_credit_for_them)
{
    haul_peer_t peer = set_up();
    struct letter letter = {address};

    for (int i = 0; i < 20; i++) {
        CHECK_SOON(haul->notify(peer, &letter, sizeof(letter)) == HAUL_OK);
        if (i == 3)
            CHECK_OK(haul->mailbox_close(owner, address));
    }
    CHECK_SOON(haul->notify(peer, "last", 4) == HAUL_OK);
    EXPECT_MESSAGE(owner, "last");
}

static void *wait_in_vain(void *unused)
{
    const struct haul_event *event;

    CHECK_STATUS(haul->mailbox_next(owner, address, HAUL_FOREVER, &event), HAUL_ESTALE);
    return NULL;
}

T_CASE(a_wait_ends_with_the_mailbox_or_its_agent)
{
    for (int destroys = 0; destroys < 2; destroys++) {
        pthread_t thread;

        CHECK_OK(haul->agent_create(NULL, &owner));
        CHECK_OK(haul->mailbox_open(owner, &address));
        CHECK(!pthread_create(&thread, NULL, wait_in_vain, NULL));
        t_sleep(10000);
        CHECK_OK(destroys ? haul->agent_destroy(owner) : haul->mailbox_close(owner, address));
        pthread_join(thread, NULL);
        if (!destroys)
            CHECK_OK(haul->agent_destroy(owner));
    }
}
