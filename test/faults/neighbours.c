/* Other users of the host, and agents of protocol 1. */
#include <pthread.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "test/faults/rig/forge.h"
#include "test/faults/rig/isolate.h"
#include "test/faults/rig/port.h"
#include "test/faults/rig/steps.h"

#define LISTEN "listen=127.0.0.1:%u key=%s"

static void need_root(void)
{
    if (!shell_works("test \"$(id -u)\" = 0 && setpriv --reuid=65534 true && unshare -m true"))
        t_skip("only root can become another user");
}

static STEP(connect_to_port)
{
    return haul->peer_connect(me->agent, text_of("127.0.0.1:%lld", (long long)arg), t_timeout(),
                              &me->peer);
}

T_CASE(neighbour_of_another_user_meets_only_with_the_key)
{
    need_root();

    for (const char *const *key = (const char *const[]){"", "sesame", NULL}; *key; key++) {
        unsigned ports[] = {port_reserve(), port_reserve()};
        struct side *root = SIDE_HERE("root", text_of(LISTEN, ports[0], *key));
        struct side *nobody =
            SIDE_APART("nobody", text_of(LISTEN, ports[1], *key), .before = become_nobody);
        struct side *twin = SIDE_APART("twin", text_of("key=%s", *key), .before = become_nobody);

        CHECK_EQ(ASK(nobody, connect_to_port, ports[0]), **key ? HAUL_OK : HAUL_EDENIED);
        CHECK_EQ(ASK(root, connect_to_port, ports[1]), **key ? HAUL_OK : HAUL_EDENIED);
        if (!**key)
            CHECK_HAS(haul->last_error(), "another user");
        CHECK_EQ(ASK(twin, connect_to_port, ports[1]), HAUL_OK);
    }
}

static int squatters_socket;

static STEP(take_the_name_of)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    int length = snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "haulway-%016" PRIx64,
                          (uint64_t)arg);

    squatters_socket = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(!bind(squatters_socket, (struct sockaddr *)&name,
                offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length));
    return listen(squatters_socket, 8);
}

/* Returns how many bytes the first client sends. They must not hold these 8 of the token. */
static STEP(overhear)
{
    char bytes[4 * KIB];

    CHECK(t_is_readable(squatters_socket, t_timeout()));

    int fd = accept(squatters_socket, NULL, NULL);

    CHECK(t_is_readable(fd, t_timeout()));

    ssize_t got = recv(fd, bytes, sizeof(bytes), 0);

    CHECK(got >= 0 && !memmem(bytes, (size_t)got, &arg, sizeof(arg)));
    close(fd);
    return got;
}

static STEP(hide_proc)
{
    CHECK(!unshare(CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
    CHECK(!mount("none", "/proc", "tmpfs", 0, NULL));
    return 0;
}

static STEP(show_proc)
{
    return umount("/proc");
}

/* The agent has ended, so its name is free. Without /proc, one in another namespace looks alike. */
T_CASE(neighbour_at_the_unix_socket_learns_no_token)
{
    need_root();

    for (int has_proc = 0; has_proc < 2; has_proc++) {
        struct side *target = SIDE_HERE("target");
        struct side *squatter = SIDE_APART("squatter", .before = become_nobody);
        struct side *client = SIDE_APART("client", .before = has_proc ? NULL : hide_proc);
        int64_t id, token;

        memcpy(&id, (const char *)target->blob.data + BLOB_ID, sizeof(id));
        memcpy(&token, (const char *)target->blob.data + BLOB_TOKEN, sizeof(token));
        insist(target, call_destroy, 0);
        CHECK_EQ(ASK(squatter, take_the_name_of, id), 0);
        side_load(client, target);
        CHECK_EQ(ASK(squatter, overhear, token) > 0, has_proc);
        CHECK(has_proc || !ASK(client, show_proc, 0));
    }
}

/* Protocol 1's listener spoke first: its magic, a length, the versions that it knew, and its id. */
#define GREETING_1(version)                                                                        \
    {                                                                                              \
        'H', 'A', 'U', 'L', 28, 0, version, 0, version, 0                                          \
    }

static void *greet_as_protocol_1(void *listener)
{
    static const char greeting[34] = GREETING_1(1);

    CHECK(t_is_readable(*(int *)listener, t_timeout()));

    int fd = accept(*(int *)listener, NULL, NULL);

    CHECK(send(fd, greeting, sizeof(greeting), MSG_NOSIGNAL) == sizeof(greeting));
    CHECK(t_is_readable(fd, t_timeout()));
    close(fd);
    return NULL;
}

T_CASE(neighbour_of_protocol_1_is_refused_by_a_client)
{
    unsigned port = port_reserve();
    int listener = port_listen(port);
    pthread_t thread;

    CHECK(!pthread_create(&thread, NULL, greet_as_protocol_1, &listener));
    CHECK_ERROR((int)ASK(SIDE_HERE("client"), connect_to_port, port), HAUL_EVERSION,
                "protocol 1, and this release speaks protocol 2");
    pthread_join(thread, NULL);
    close(listener);
}

/* Its client sent one byte ahead when it was kept waiting, and names both versions by itself. */
T_CASE(neighbour_of_protocol_1_is_refused_by_a_listener)
{
    static const char expected[34] = GREETING_1(2);
    unsigned port = port_reserve();
    char answer[64];

    t_agent("host", 0, text_of("listen=127.0.0.1:%u", port));

    int fd = port_connect(port);

    CHECK(send(fd, "H", 1, MSG_NOSIGNAL) == 1 && t_is_readable(fd, t_timeout()));
    CHECK_EQ(recv(fd, answer, sizeof(answer), MSG_WAITALL), sizeof(expected));
    CHECK(!memcmp(answer, expected, sizeof(expected)));
    close(fd);
}
