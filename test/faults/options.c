/* Options as people type them. */
#include "test/faults/rig/isolate.h"
#include "test/faults/rig/port.h"

struct typed {
    const char *key, *value;
    const char *reason; /* part of the refusal, or NULL if it must work */
};

#define FOUR(prefix) prefix "1," prefix "2," prefix "3," prefix "4,"
#define SIXTEEN(prefix) FOUR(prefix "0.") FOUR(prefix "1.") FOUR(prefix "2.") FOUR(prefix "3.")
#define SIXTY_FOUR SIXTEEN("127.0.") SIXTEEN("127.1.") SIXTEEN("127.2.") SIXTEEN("127.3.")

static const struct typed samples[] = {
    {"engine", "LOCAL"},
    {"engine", " local "},
    {"engine", "local,"},
    {"engine", "Auto"},
    {"engine", ""},
    {"engine", "lcoal", "lcoal"},
    {"engine", "local;ucx", "local;ucx"},
    {"disable", "local/ring, LOCAL/MAP,"},
    {"disable", "local/rnig", "local/rnig"},
    {"progress_thread", "Yes"},
    {"progress_thread", "FALSE"},
    {"progress_thread", "1"},
    {"progress_thread", "maybe", "on or off"},
    {"notify", "TCP\n"},
    {"notify_window", "64K"},
    {"notify_window", "64KiB"},
    {"notify_window", "64 kb"},
    {"notify_window", "64Mi"},
    {"notify_window", "1Gi"},
    {"notify_window", "1Ti", "from"},
    {"notify_window", "1.5M"},
    {"notify_window", "65536"},
    {"notify_window", "63K", "65536"},
    {"notify_window", "-1", "size"},
    {"notify_window", "64Q", "size"},
    {"notify_window", "99999999999999999999999G", "from"},
    {"timeout", "2.5s"},
    {"timeout", "250 ms"},
    {"timeout", "1h"},
    {"timeout", "\"1m30s\""},
    {"timeout", "' 10s '"},
    {"timeout", "\"10s'", "time"},
    {"timeout", "25h", "from"},
    {"timeout", "10", "unit"},
    {"timeout", "-1s", "time"},
    {"timeout", "1,5s", "time"},
    {"spin", "0"},
    {"log_level", "WARN"},
    {"log_level", "WARNING"},
    {"staging", "False"},
    {"staging", "on", "auto,off,always"},
    {"log_level", "loud", "debug"},
    {"encryption", "Off"},
    {"encryption", "tls", "tls"},
    {"bind", " 127.0.0.1:0 "},
    {"bind", "localhost"},
    {"bind", "127.0.0.1:70000", "port"},
    {"bind", "127.0.0.1:http", "port"},
    {"bind", "[::1", "[::1"},
    {"bind", "127.0.0.1:21000-21999"},
    {"bind", "localhost:21000 - 21999"},
    {"bind", "127.0.0.1:7099-7000", "range"},
    {"bind", "127.0.0.1:0-10", "range"},
    {"bind", "127.0.0.1:7000-", "range"},
    {"bind", "127.0.0.1:7000-70000", "range"},
    {"advertise", SIXTY_FOUR},
    {"advertise", SIXTY_FOUR "127.0.4.1", "64 addresses"},
    {"listen", "127.0.0.1:0,"},
    {"listen", "127.0.0.1:-1", "port"},
};

static int create_with(const char *key, const char *value, haul_agent_t *agent)
{
    struct haul_option option = {key, value};
    struct haul_agent_params params = {sizeof(params), 0, "typed", &option, key != NULL};

    return haul->agent_create(&params, agent);
}

static void check_outcome(int status, haul_agent_t agent, const struct typed *sample)
{
    if (sample->reason) {
        CHECK_ERROR(status, HAUL_EINVAL, sample->reason);
        CHECK_HAS(haul->last_error(), sample->key);
    } else {
        CHECK_OK(status);
        CHECK_OK(haul->agent_destroy(agent));
    }
}

T_CASE(options_from_the_program)
{
    for (size_t i = 0; i < T_COUNT(samples); i++) {
        haul_agent_t agent = 0;

        t_context("%s=\"%s\"", samples[i].key, samples[i].value);

        int status = create_with(samples[i].key, samples[i].value, &agent);

        check_outcome(status, agent, &samples[i]);
    }
}

static const char *variable_of(const char *key)
{
    char *name = (char *)text_of("HAULWAY_%s", key);

    for (char *at = name; *at; at++)
        if (*at >= 'a' && *at <= 'z')
            *at += 'A' - 'a';
    return name;
}

T_CASE(options_from_the_environment)
{
    for (size_t i = 0; i < T_COUNT(samples); i++) {
        const char *name = variable_of(samples[i].key);
        const char *saved = getenv(name) ? text_of("%s", getenv(name)) : NULL;
        haul_agent_t agent = 0;

        t_context("%s=\"%s\"", name, samples[i].value);
        setenv(name, samples[i].value, 1);

        int status = create_with(NULL, NULL, &agent);

        CHECK(!(saved ? setenv(name, saved, 1) : unsetenv(name)));
        check_outcome(status, agent, &samples[i]);
    }
}

/* The engine may be missing, but its name must be understood. */
T_CASE(options_name_ucx_in_any_case)
{
    static const char *const names[] = {"UCX", " ucx ", "Ucx,"};

    for (size_t i = 0; i < T_COUNT(names); i++) {
        haul_agent_t agent = 0;
        int status = create_with("engine", names[i], &agent);

        if (status == HAUL_OK)
            CHECK_OK(haul->agent_destroy(agent));
        else
            CHECK_ERROR(status, HAUL_ENOPATH, "ucx");
    }
}

T_CASE(options_take_an_ipv6_address)
{
    if (!shell_works("grep -w lo /proc/net/if_inet6"))
        t_skip("loopback has no IPv6 address");

    haul_agent_t host = t_agent("host", 0, "notify=tcp bind=[::1] listen=[::1]:0");
    haul_agent_t caller = t_agent("caller", 0, "notify=tcp bind=::1");
    haul_peer_t peer = 0;

    CHECK_OK(haul->peer_connect(caller, text_of(" [::1]:%u ", t_agent_info(host).listen_port),
                                t_timeout(), &peer));
    CHECK_OK(haul->notify(peer, "six", 3));
    EXPECT_MESSAGE(host, "six");
}

T_CASE(options_name_a_port_in_use)
{
    const char *address = text_of("127.0.0.1:%u", port_reserve());
    haul_agent_t agent;

    t_agent("first", 0, text_of("bind=%s", address));
    CHECK_ERROR(create_with("bind", address, &agent), HAUL_ERESOURCE, address);
    CHECK_HAS(haul->last_error(), "in use");
}

static void keep_warning(int level, const char *line, void *kept)
{
    if (level == HAUL_LOG_WARN)
        snprintf(kept, KIB, "%s", line);
}

/* A process is warned once, so this needs a new one. */
T_ROLE(misspeller)
{
    static char warning[KIB];
    haul_agent_t agent = 0;

    CHECK_ERROR(create_with("timout", "1s", &agent), HAUL_EINVAL, "\"timeout\"");
    CHECK_OK(haul->log_callback(keep_warning, warning));
    setenv("HAULWAY_ENIGNE", "local", 1);
    CHECK_OK(create_with(NULL, NULL, &agent));
    unsetenv("HAULWAY_ENIGNE");
    CHECK_OK(haul->agent_destroy(agent));
    CHECK_OK(haul->log_callback(NULL, NULL));
    CHECK_HAS(warning, "HAULWAY_ENIGNE");
    CHECK_HAS(warning, "\"engine\"");
}

T_CASE(options_misspelt)
{
    t_join(t_spawn("misspeller", NULL));
}
