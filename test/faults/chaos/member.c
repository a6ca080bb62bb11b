/* One agent of the eight, for one life. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "test/faults/chaos/chaos.h"

struct member {
    unsigned index;
    uint64_t life;
    struct pool *pool;
    struct {
        uint64_t life, serial, messages;
    } heard[SLOTS];
};

static atomic_bool leaving;

__attribute__((no_sanitize("thread"))) static uint64_t read_counter(const uint64_t *counter)
{
    return *(const volatile uint64_t *)counter;
}

static void hear(const struct haul_event *event, void *arg)
{
    struct member *me = arg;
    struct note note;

    if (event->type != HAUL_EVENT_NOTIFICATION)
        return;
    CHECK_EQ(event->message_length, sizeof(note));
    memcpy(&note, event->message, sizeof(note));
    CHECK(note.slot < SLOTS && note.life >= me->heard[note.slot].life);
    if (note.life > me->heard[note.slot].life)
        me->heard[note.slot].messages = 0;
    me->heard[note.slot].life = note.life;
    if (!note.serial) {
        CHECK_EQ(note.number, ++me->heard[note.slot].messages);
        shm->tallies[MESSAGES]++;
        return;
    }
    CHECK_THAT(note.serial > me->heard[note.slot].serial, "a notification came twice");
    me->heard[note.slot].serial = note.serial;

    bool right = slot_hash(me->pool->slots[note.slot]) == note.hash &&
                 read_counter(&me->pool->counters[note.slot]) == note.number;

    /* The sender stops waiting for this check once we are about to be ended. */
    CHECK_THAT(right || shm->members[me->index].life != me->life,
               "slot %" PRIu64 " or its counter is not as its notification says", note.slot);
    shm->members[me->index].checked[note.slot] = note.serial;
}

/* Follows a peer into its next life. False while it has none. */
static bool meet(struct actor *actor, unsigned member)
{
    struct model *model = &actor->models[member];

    if (model->peer && !is_gone(actor, member))
        return true;
    if (model->peer)
        CHECK_SOON(haul->peer_remove(model->peer) != HAUL_EBUSY);
    memset(model, 0, offsetof(struct model, bytes));
    if (!notice_read(&shm->members[member].pool, &model->advert) || is_gone(actor, member))
        return false;
    CHECK_OK(haul->peer_load(actor->agent, model->advert.blob, model->advert.length, &model->peer));
    return true;
}

static void *act(void *arg)
{
    static void (*const actions[])(struct actor *, unsigned) = {act_write,
                                                                act_write,
                                                                act_write,
                                                                act_write,
                                                                act_read,
                                                                act_read,
                                                                act_read,
                                                                act_notify,
                                                                act_use_scratch,
                                                                act_use_scratch,
                                                                act_replace_scratch,
                                                                act_use_lease,
                                                                act_use_lease,
                                                                act_turn_lease};
    struct actor *actor = arg;

    /* Or so many busy threads would leave a new member little time in which to start. */
    setpriority(PRIO_PROCESS, (id_t)gettid(), getpriority(PRIO_PROCESS, 0) + 5);
    t_context("member %u, in life %" PRIu64, actor->member, actor->life);
    while (!leaving) {
        unsigned member = (unsigned)pick(actor, MEMBERS);

        if (meet(actor, member))
            actions[pick(actor, T_COUNT(actions))](actor, member);
        if (shm->pause)
            t_sleep(shm->pause);
    }
    scratch_end(actor);
    return NULL;
}

static void map_shm(const char *path)
{
    int fd = open(path, O_RDWR | O_CLOEXEC);

    shm = mmap(NULL, sizeof(*shm), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(shm != MAP_FAILED);
    close(fd);
}

/* Unless the configuration forces one, the members differ so that every path is in use. */
T_ROLE(member)
{
    struct member *me = t_alloc(sizeof(*me));
    struct actor *actors = t_alloc(THREADS * sizeof(*actors));
    pthread_t threads[THREADS];

    map_shm(t_argument);
    me->index = (unsigned)t_receive_u64(t_other);

    bool mixed = !strcmp(t_config.engine, "auto");
    bool shared = t_memory() == T_SHARED || (mixed && me->index % 2);
    bool remote = mixed && me->index >= MEMBERS - 3;
    /* Of the members that seem to be on other hosts, one calls by UCX, and one has threads. */
    const char *network =
        me->index == MEMBERS - 1 && shm->has_ucx ? "notify=tcp engine=ucx,tcp disable=tcp/staged"
        : me->index == CUT_MEMBER
            ? text_of("notify=tcp tcp_streams=3 tcp_threads=2 bind=127.0.0.1:%u", shm->cut_port)
        : me->index == RELAYED_MEMBER ? shm->relay_options
                                      : "notify=tcp";
    uint64_t life = me->life = shm->members[me->index].life;
    struct t_buf *pool = t_buf(shared ? T_SHARED : T_HOST, sizeof(struct pool), 0);
    struct t_buf *buffers = t_buf(pool->kind, THREADS * SLOT_SIZE, 0);
    haul_agent_t agent =
        t_agent(text_of("member%u", me->index), me->index % 4 < 2 ? HAUL_AGENT_PEER_EVENTS : 0,
                text_of("log_level=error %s %s", mixed && shm->has_ucx ? "engine=auto,ucx" : "",
                        remote ? network : ""));

    me->pool = t_at(pool, 0);
    memset(me->pool, 0, sizeof(*me->pool)); /* resident from the start, so that growth is a leak */
    t_region(agent, buffers);
    CHECK_OK(haul->event_callback(agent, hear, me));
    notice_post(&shm->members[me->index].pool, agent, t_region(agent, pool), life, me->pool);
    for (unsigned t = 0; t < THREADS; t++) {
        struct actor *actor = &actors[t];
        unsigned number = me->index * THREADS + t;

        actor->agent = agent;
        actor->member = me->index;
        actor->thread = t;
        actor->slot = number * 2 + life % 2;
        actor->life = life;
        actor->random = t_config.seed << 32 ^ life << 8 ^ number;
        actor->shared = shared;
        actor->room = me->pool->rooms[t];
        actor->buffer = t_at(buffers, t * SLOT_SIZE);
        CHECK(!pthread_create(&threads[t], NULL, act, actor));
    }
    t_barrier(t_other);

    t_receive_u64(t_other);
    leaving = true;
    for (unsigned t = 0; t < THREADS; t++)
        CHECK(!pthread_join(threads[t], NULL));
    CHECK_OK(haul->event_callback(agent, NULL, NULL));
}
