/* What a peer on another host leaves behind: no wake-ups, and no socket in a new program. */
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "test/networks/hosts.h"

static STEP(wakeups)
{
    struct rusage usage;

    CHECK(!getrusage(RUSAGE_SELF, &usage));
    return usage.ru_nvcsw;
}

static STEP(await_loss)
{
    await_event(me->agent, HAUL_EVENT_PEER_LOST);
    return 0;
}

NETWORK_CASE(left_by_a_host_that_vanishes_it_sleeps)
{
    struct host *near, *far;

    two_hosts(&near, &far);

    struct side *initiator = side_on(near, "initiator", LONG_TIMEOUT, 0);
    struct side *target = side_on(far, "target", "timeout=1s", HAUL_AGENT_PEER_EVENTS);

    side_load(initiator, target);
    expect_working(initiator, target);
    t_freeze(initiator->process);
    on(near, "ip address flush dev eth0");
    ASK(target, await_loss, 0);
    t_sleep(1500 * MS);

    int64_t before = ASK(target, wakeups, 0);

    t_sleep(500 * MS);
    /* A sanitizer's own thread wakes ten times a second. */
    CHECK(ASK(target, wakeups, 0) - before < 20);
}

static STEP(check_sockets_close_on_exec)
{
    int count = 0;

    for (int fd = 3; fd < 256; fd++) {
        struct sockaddr_storage own = {0};
        socklen_t length = sizeof(own);

        if (getsockname(fd, (struct sockaddr *)&own, &length) || own.ss_family == AF_UNIX)
            continue;
        CHECK_THAT(fcntl(fd, F_GETFD), "socket %d would survive exec", fd);
        count++;
    }
    return count;
}

NETWORK_CASE(left_to_a_new_program_is_no_socket)
{
    struct host *near, *far;

    two_hosts(&near, &far);

    struct side *initiator = side_on(near, "initiator", NULL, 0);
    struct side *target = side_on(far, "target", NULL, 0);

    side_load(initiator, target);
    expect_working(initiator, target);
    /* At least the listener, the link and a data connection. */
    CHECK(ASK(initiator, check_sockets_close_on_exec, 0) >= 3);
    CHECK(ASK(target, check_sockets_close_on_exec, 0) >= 3);
}
