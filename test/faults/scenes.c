/* Brings a peer to each of the moments at which it can be lost. */
#include "test/faults/scenes.h"

#include "test/faults/rig/usage.h"

int64_t short_timeout(void)
{
    return 700 * MS * t_config.scale;
}

const char *short_timeout_option(void)
{
    return text_of("timeout=%" PRId64 "us", short_timeout());
}

/* A death must show though the deadline is far away. */
static struct side *survivor_of(const struct fault *fault, uint32_t flags)
{
    return SIDE_HERE("survivor", fault->mend ? short_timeout_option() : NULL, flags);
}

static struct side *victim_of(const struct fault *fault, const char *options)
{
    return SIDE_APART("victim", options, .own_host = fault->own_host);
}

/* Returns when it took effect. A kill counts from the signal, and a cut from its last rule. */
static int64_t strike(const struct fault *fault, struct side *victim)
{
    int64_t before = t_now();

    fault->strike(victim);
    return fault->mend ? t_now() : before;
}

static void check_noticed(const struct fault *fault, int64_t struck)
{
    int64_t took = t_now() - struck;

    printf("      noticed after %.1f ms\n", (double)took / MS);
    CHECK_THAT(took < SECOND * t_config.scale + (fault->mend ? short_timeout() : 0),
               "the loss took %" PRId64 " ms to show", took / MS);
}

static void check_lost(struct side *survivor)
{
    struct haul_peer_info info = t_peer_info(survivor->peer);

    CHECK_EQ(info.state, HAUL_PEER_LOST);
    CHECK(info.reason[0] && !strstr(info.reason, "no address"));
    CHECK_STATUS(t_run(survivor->xfer, NULL), HAUL_ELOST);
    CHECK_STATUS(haul->notify(survivor->peer, "", 0), HAUL_ELOST);
    CHECK_OK(haul->xfer_release(survivor->xfer));
}

/* Loading the old blob again must bring the old handle back to life. */
static void check_revival(const struct fault *fault, struct side *survivor, struct side *victim)
{
    haul_peer_t peer = survivor->peer;

    if (!fault->mend)
        return;
    side_load(survivor, victim);
    CHECK_EQ(survivor->peer, peer);
    expect_working(survivor, victim);
    side_end(victim);
}

static void mend(const struct fault *fault, struct side *victim)
{
    if (fault->mend)
        fault->mend(victim);
    linger();
}

void scene_handshake(const struct fault *fault)
{
    struct side *survivor = survivor_of(fault, 0);
    struct side *victim = victim_of(fault, NULL);

    /* The kernel of a frozen process accepts the connection, and nobody answers on it. */
    if (fault->mend)
        fault->strike(victim);
    else
        t_freeze(victim->process);

    int64_t struck = t_now();

    side_load(survivor, victim);
    ASK(survivor, prepare_whole, HAUL_WRITE);
    CHECK_STATUS(ASK(survivor, post, 0), HAUL_PENDING);
    CHECK_STATUS(haul->xfer_wait(survivor->xfer, 20 * MS), HAUL_PENDING);
    if (!fault->mend)
        struck = strike(fault, victim);
    ASK(survivor, expect_end, HAUL_ELOST);
    CHECK(!fault->mend || t_now() - struck > short_timeout() * 9 / 10);
    check_noticed(fault, struck);
    check_lost(survivor);
    mend(fault, victim);
    if (fault->mend) {
        ASK(victim, expect_unannounced, 0);
        ASK(victim, expect_filled, victim->card.seed);
    }
    check_revival(fault, survivor, victim);
}

static void target_in_transfer(const struct fault *fault, uint32_t op)
{
    /* A direct path awaits nothing from the target, so only a watcher notices its silence. */
    struct side *survivor = survivor_of(fault, fault->mend ? HAUL_AGENT_PEER_EVENTS : 0);
    struct side *victim = victim_of(fault, NULL);
    uint64_t canary = survivor->card.seed + CANARY;

    t_context("%s", op == HAUL_WRITE ? "writing" : "reading");
    side_load(survivor, victim);
    start_endless(survivor, victim, op);

    int64_t struck = strike(fault, victim);

    ASK(survivor, expect_end, HAUL_ELOST);
    check_noticed(fault, struck);
    check_lost(survivor);
    ASK(survivor, fill, canary);
    mend(fault, victim);
    ASK(survivor, expect_filled, canary);
    if (fault->mend) {
        ASK(victim, expect_unannounced, 0);
        ASK(victim, expect_free_of, canary);
    }
    check_revival(fault, survivor, victim);
}

void scene_target_in_transfer(const struct fault *fault)
{
    target_in_transfer(fault, HAUL_WRITE);
    t_cleanup();
    target_in_transfer(fault, HAUL_READ);
}

void scene_initiator_in_transfer(const struct fault *fault)
{
    struct side *survivor = survivor_of(fault, HAUL_AGENT_PEER_EVENTS);
    struct side *victim = victim_of(fault, NULL);
    uint64_t canary = survivor->card.seed + CANARY;

    side_load(victim, survivor);
    start_endless(victim, survivor, HAUL_WRITE);

    int64_t struck = strike(fault, victim);
    const struct haul_event *event = await_event(survivor->agent, HAUL_EVENT_PEER_LOST);

    check_noticed(fault, struck);
    CHECK_EQ(event->status, HAUL_ELOST);
    CHECK_STR(event->peer_name, "victim");
    CHECK(event->reason[0]);
    if (fault->mend) {
        fault->mend(victim);
        ASK(victim, expect_end, HAUL_ELOST);
    }
    insist(survivor, call_deregister, 0);
    ASK(survivor, fill, canary);
    linger();
    ASK(survivor, expect_filled, canary);
    ASK(survivor, expect_unannounced, 0);
}

static STEP(post_with_long_message)
{
    char *message = t_alloc(HAUL_MAX_MESSAGE);

    t_pattern(message, HAUL_MAX_MESSAGE, me->card.seed, 0);
    CHECK_POSTED(haul->xfer_post(me->xfer, T_POST(.flags = HAUL_POST_NOTIFY, .message = message,
                                                  .message_length = HAUL_MAX_MESSAGE)));
    return 0;
}

/* The victim moves only when asked, and its message is too long to leave in one pass. */
void scene_before_notification(const struct fault *fault)
{
    struct side *survivor = survivor_of(fault, HAUL_AGENT_PEER_EVENTS);
    struct side *victim = victim_of(fault, "progress_thread=off");
    const struct haul_event *event;

    side_load(victim, survivor);
    ASK(victim, prepare_whole, HAUL_WRITE);
    ASK(victim, post_with_long_message, 0);
    CHECK_SOON(ASK(victim, progress, 0) < 0 || ASK(survivor, ends_with, victim->card.seed));
    CHECK(ASK(survivor, ends_with, victim->card.seed));

    int64_t struck = strike(fault, victim);

    event = await_event(survivor->agent, HAUL_EVENT_PEER_LOST);
    check_noticed(fault, struck);
    CHECK_EQ(event->status, HAUL_ELOST);
    mend(fault, victim);
    ASK(survivor, expect_unannounced, 0);
}

/* Bytes of the failed write still wait in queues on the way when its retry is done. */
void scene_retry(const struct fault *fault)
{
    struct side *survivor = survivor_of(fault, HAUL_AGENT_PEER_EVENTS);
    struct side *victim = victim_of(fault, NULL);
    struct haul_block block = {survivor->card.address, victim->card.address, SIDE_SIZE};
    uint64_t retried = survivor->card.seed + CANARY;

    side_load(survivor, victim);
    start_endless(survivor, victim, HAUL_WRITE);
    fault->strike(victim);
    ASK(survivor, expect_end, HAUL_ELOST);
    ASK(survivor, fill, retried);
    fault->mend(victim);
    side_load(survivor, victim);
    CHECK_OK(t_run(t_prepare(survivor->peer, HAUL_WRITE, &block, 1), NULL));
    /* TCP sends again after at most as long as it has waited. */
    t_sleep(fault->own_host ? 2 * short_timeout() : 30 * MS);
    ASK(victim, expect_filled, retried);
}

static double transfers_per_second(struct side *survivor)
{
    const int count = usage_is_inflated() ? 3 : (int)t_scaled(30);
    int64_t start = t_now();

    for (int i = 0; i < count; i++)
        ASK(survivor, move_whole, HAUL_WRITE);
    return (double)count * SECOND / (double)(t_now() - start);
}

/* The deadline is out of reach, so anything that waited for the victim would never end. */
void scene_bystander(const struct fault *fault)
{
    struct side *survivor = SIDE_HERE("survivor", "timeout=10min");
    struct side *bystander = SIDE_APART("bystander", .own_host = fault->own_host);
    struct side *victim = victim_of(fault, NULL);
    char *message = t_alloc(MIB);

    side_load(survivor, bystander);
    expect_working(survivor, bystander);

    double before = transfers_per_second(survivor);

    side_load(survivor, victim);
    expect_working(survivor, victim);
    fault->strike(victim);
    for (int i = 0; i < 6; i++) {
        ASK(survivor, prepare_whole, HAUL_WRITE);
        ASK(survivor, post, 0);
        haul->notify(survivor->peer, message, MIB);
    }
    side_load(survivor, bystander);
    linger();
    printf("      %.0f transfers a second before, %.0f during\n", before,
           transfers_per_second(survivor));
    ASK(survivor, say_done, 0);
    ASK(bystander, expect_done, 0);
    mend(fault, victim);
    ASK(survivor, expect_end, fault->mend ? HAUL_OK : HAUL_ELOST);
    /* Its notifications must leave while the others are still there. */
    insist(survivor, call_destroy, 0);
}
