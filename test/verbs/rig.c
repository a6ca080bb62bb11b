/* What the verbs tests share: checked rounds of transfers, counters, and control of the rails. */
#include "test/verbs/rig.h"

#include <fcntl.h>
#include <net/if.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

/* A file, since a case that fails takes its process along. */
#define DISTURBED "/run/rails-disturbed"

static void run_rails(const char *words)
{
    char command[512];

    snprintf(command, sizeof(command), "\"$HAUL_TEST_SOURCE/test/verbs/guest/rails\" %s", words);
    /* NOLINTNEXTLINE(cert-env33-c): our own script */
    CHECK_THAT(!system(command), "%s failed", command);
}

void v_need_guest(void)
{
    if (!getenv("HAUL_TEST_GUEST"))
        t_skip("it changes the network, which only the guest allows");
}

static void heal(void *unused)
{
    if (!unlink(DISTURBED))
        run_rails("heal 0 1");
    v_set_rail(0, true);
    v_set_rail(1, true);
}

void v_own_rails(void)
{
    v_need_guest();
    if (t_initiator) {
        heal(NULL);
        t_defer(heal, NULL);
    }
    t_barrier(t_other);
}

void v_rails(const char *format, ...)
{
    char words[256];
    va_list args;

    if (!t_initiator)
        return;
    va_start(args, format);
    vsnprintf(words, sizeof(words), format, args);
    va_end(args);
    close(creat(DISTURBED, 0600));
    run_rails(words);
}

void v_set_rail(unsigned rail, bool up)
{
    struct ifreq request = {0};
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    CHECK(getenv("HAUL_TEST_GUEST"));
    snprintf(request.ifr_name, sizeof(request.ifr_name), "b%u", rail);
    CHECK(!ioctl(fd, SIOCGIFFLAGS, &request));
    request.ifr_flags = (short)(up ? request.ifr_flags | IFF_UP : request.ifr_flags & ~IFF_UP);
    CHECK(!ioctl(fd, SIOCSIFFLAGS, &request));
    close(fd);
}

const char *v_on_rails(unsigned rails, const char *options)
{
    char *text = t_alloc(512);
    char end = t_initiator ? 'a' : 'b';

    snprintf(text, 512, "devices=rxe_%c0,rxe_%c%u %s", end, end, rails - 1, options);
    return text;
}

struct query {
    const char *name;
    const char *rail;
    uint64_t sum;
};

static void add_metric(const struct haul_metric *metric, void *arg)
{
    struct query *query = arg;
    size_t length = strlen(metric->rail);
    size_t wanted = strlen(query->rail);

    if (length && length >= wanted && !strcmp(metric->rail + length - wanted, query->rail) &&
        !strcmp(metric->name, query->name))
        query->sum += metric->value;
}

uint64_t v_metric(haul_agent_t agent, const char *name, const char *rail)
{
    struct query query = {name, rail};

    CHECK_OK(haul->metrics(agent, add_metric, &query));
    return query.sum;
}

const char *v_fact(haul_agent_t agent, const char *nic, const char *key)
{
    return t_fact(agent, "nic", nic, key);
}

haul_xfer_t v_scatter(const struct t_link *link, uint32_t op, size_t count, size_t size)
{
    if (!t_initiator)
        return 0;

    struct haul_block *blocks = t_alloc(count * sizeof(*blocks));

    for (size_t i = 0; i < count; i++) {
        size_t offset = (count - 1 - i) * size;

        blocks[i] = (struct haul_block){link->buf->address + offset, link->remote + offset, size};
    }
    return t_prepare(link->peer, op, blocks, count);
}

void v_round(const struct t_link *link, haul_xfer_t xfer, uint32_t op, size_t length,
             void (*meanwhile)(const struct t_link *))
{
    static uint64_t rounds;
    bool is_source = t_initiator == (op == HAUL_WRITE);
    uint64_t seed = 100 + ++rounds;

    if (is_source)
        t_fill(link->buf, seed);

    uint64_t other = t_swap_u64(t_other, seed);

    if (t_initiator) {
        CHECK_POSTED(haul->xfer_post(xfer, T_NOTIFY("placed")));
        if (meanwhile)
            meanwhile(link);
        CHECK_OK(haul->xfer_wait(xfer, t_timeout()));
    } else {
        EXPECT_MESSAGE(link->agent, "placed");
    }
    if (!is_source)
        CHECK_BYTES(link->buf, 0, length, other, 0);
    t_barrier(t_other);
}

void v_until_used(const struct t_link *link, haul_xfer_t xfer, size_t length, const char *rail)
{
    uint64_t before = v_metric(link->agent, "bytes", rail);
    int64_t end = t_now() + t_timeout();
    bool used;

    do {
        CHECK_THAT(t_now() < end, "rail %s carries nothing", rail);
        v_round(link, xfer, HAUL_WRITE, length, NULL);
        used = t_initiator && v_metric(link->agent, "bytes", rail) > before;
    } while (!(t_swap_u64(t_other, used) | used));
}
