/* A peer's name is plain text wherever it is shown. */
#include <sys/socket.h>
#include <unistd.h>

#include "notify/handshake_client.h"
#include "plugin/core/wire/blob.h"
#include "test/faults/rig/forge.h"
#include "test/faults/rig/isolate.h"
#include "test/faults/rig/port.h"

#define AWKWARD "a\"b\\c%n%s{d}=é"

static const char *const unfit[] = {"two\nlines", "\x1b[2Jclear", "bad\xff", "c1\xc2\x9b",
                                    "overlong\xc0\x8a"};

static bool is_plain_ascii(const char *text)
{
    while (*text >= ' ' && *text <= '~')
        text++;
    return !*text;
}

static void keep_line(int level, const char *line, void *kept)
{
    snprintf((char *)kept + strlen(kept), 16 * KIB - strlen(kept), "%s ", line);
}

static void stop_logging(void *unused)
{
    haul_agent_t agent;

    /* The level is the process's. */
    CHECK_OK(t_try_agent("quiet", 0, "log_level=warn", &agent));
    CHECK_OK(haul->log_callback(NULL, NULL));
}

static const char *start_logging(void)
{
    char *kept = t_alloc(16 * KIB);

    CHECK_OK(haul->log_callback(keep_line, kept));
    t_defer(stop_logging, NULL);
    return kept;
}

T_CASE(names_that_are_not_text_are_refused)
{
    haul_agent_t agent = t_agent("loader", 0, NULL), other;
    struct t_blob blob = t_export(t_agent("a name that is long enough", 0, NULL), NULL);
    haul_peer_t peer;

    for (size_t i = 0; i < T_COUNT(unfit); i++) {
        t_context("name %zu", i);
        CHECK_ERROR(t_try_agent(unfit[i], 0, NULL, &other), HAUL_EINVAL, "name");
        CHECK(is_plain_ascii(haul->last_error()));
        forge(blob, BLOB_NAME, unfit[i], strlen(unfit[i]));
        CHECK_STATUS(haul->peer_load(agent, blob.data, blob.length, &peer), HAUL_EBLOB);
        CHECK(is_plain_ascii(haul->last_error()));
    }
}

/* Opens a link by hand, since the library would never send such a name. */
static int call_as(struct nt_client *client, unsigned port, struct t_blob blob, const char *name)
{
    struct nt_hello hello = {0, (uintptr_t)name, (uintptr_t)name, 0, MIB, (uint16_t)port};
    struct hw_blob parsed;
    int fd = port_connect(port);

    CHECK_EQ(hw_blob_parse(blob.data, blob.length, &parsed), HAUL_OK);

    struct nt_opening opening = {NT_OPEN, true, parsed.contact.id, parsed.contact.identity};

    snprintf(hello.name, sizeof(hello.name), "%s", name);
    CHECK_EQ(nt_client_send_opening(client, fd, &opening, parsed.contact.token, NT_TOKEN_SIZE),
             HAUL_OK);
    CHECK_EQ(nt_client_receive_greeting(client, fd), HAUL_OK);
    CHECK_EQ(nt_client_send_hello(client, fd, &hello), HAUL_OK);
    return fd;
}

static void send_no_frame(struct nt_client *client, int fd)
{
    char text[] = "no frame at all";
    uint8_t record[sizeof(text) + NT_RECORD_EXTRA];

    CHECK(!nt_seal_put(&client->seals.out, &(struct iovec){text, sizeof(text)}, sizeof(text),
                       record));
    CHECK(send(fd, record, sizeof(record), MSG_NOSIGNAL) == sizeof(record));
}

T_CASE(names_from_the_wire_are_cleaned)
{
    const char *log = start_logging();
    unsigned port = port_reserve();
    haul_agent_t agent =
        t_agent("host", HAUL_AGENT_PEER_EVENTS, text_of("bind=127.0.0.1:%u log_level=info", port));
    struct t_blob blob = t_export(agent, NULL);

    for (size_t i = 0; i < T_COUNT(unfit); i++) {
        struct nt_client client = {.tls = NULL};
        int fd = call_as(&client, port, blob, unfit[i]);
        const struct haul_event *event = EXPECT_EVENT(agent, HAUL_EVENT_PEER_ARRIVED);

        CHECK(is_plain_ascii(event->peer_name));
        CHECK_EQ(strlen(event->peer_name), strlen(unfit[i]));
        send_no_frame(&client, fd);
        CHECK(is_plain_ascii(EXPECT_EVENT(agent, HAUL_EVENT_PEER_LOST)->reason));
        nt_client_end(&client);
        close(fd);
    }
    CHECK_OK(haul->agent_destroy(agent));
    CHECK_HAS(log, "two?lines");
    CHECK(is_plain_ascii(log));
}

T_CASE(names_are_escaped_in_metrics)
{
    struct side *me = SIDE_HERE("me");
    struct side *awkward = SIDE_HERE(AWKWARD);
    struct haul_block block = {me->card.address, awkward->card.address, 1};
    size_t length = 64 * KIB;
    char *text = t_alloc(length);

    side_load(me, awkward);
    CHECK_OK(t_run(t_prepare(me->peer, HAUL_WRITE, &block, 1), NULL));
    CHECK_STR(t_peer_info(me->peer).name, AWKWARD);
    CHECK_OK(haul->metrics_text(me->agent, text, &length));
    CHECK_HAS(text, "\"a\\\"b\\\\c%n%s{d}=é\"");
}

T_CASE(names_are_escaped_in_json)
{
    const char *build = getenv("HAUL_TEST_BUILD");
    const char *info = text_of("'%s/tools/haulway-info'", build ? build : ".");
    struct t_blob blob = t_export(t_agent(AWKWARD, 0, NULL), NULL);
    FILE *file;

    if (!shell_works(text_of("test -x %s && command -v jq", info)))
        t_skip("it needs haulway-info and jq");
    file = tmpfile();
    CHECK(file && fwrite(blob.data, blob.length, 1, file) == 1 && !fflush(file));
    shell("%s --json --blob /proc/%d/fd/%d | jq -e --arg name '%s' 'any(.value == $name)'", info,
          getpid(), fileno(file), AWKWARD);
    fclose(file);
}
