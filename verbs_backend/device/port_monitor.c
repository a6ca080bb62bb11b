/*
 * The port monitor is the engine's thread for slow work that belongs to no queue pair. It watches
 * the ports, makes inactive rails live, reopens a device that has failed, and makes and frees the
 * pooled buffers.
 */
#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "plugin/base/sys.h"
#include "verbs_backend/conn/conn.h"
#include "verbs_backend/memory/buffers.h"

#define RETRY_MS 200
/* An address that appears in our network namespace raises no event if the GID was there before. */
#define INACTIVE_MS 5000

static void wake_conns(struct hv_engine *engine)
{
    struct hv_conn *conn;

    pthread_mutex_lock(&engine->lock);
    LIST_FOREACH(conn, &engine->conns, in_engine)
        hw_conn_wake(conn->core);
    pthread_mutex_unlock(&engine->lock);
}

static void fail_rail(struct hv_rail *rail)
{
    if (rail->state == HV_RAIL_FAILED)
        return;
    hw_log(HAUL_LOG_WARN, "verbs: the device of %s has failed, and will be opened again",
           rail->name);
    pthread_mutex_lock(&rail->lock);
    rail->state = HV_RAIL_FAILED;
    snprintf(rail->unused, sizeof(rail->unused), "the device of %s has failed", rail->name);
    pthread_mutex_unlock(&rail->lock);
    hv_rail_port_down(rail);
}

/* A queue pair's own errors also show as completions, which is where they are handled. */
static void take_events(struct hv_rail *rail)
{
    struct ibv_async_event event;

    while (!hv_api.ibv_get_async_event(rail->context, &event)) {
        if (event.event_type == IBV_EVENT_DEVICE_FATAL)
            fail_rail(rail);
        if (event.event_type == IBV_EVENT_PORT_ERR && event.element.port_num == rail->port)
            hv_rail_port_down(rail);
        hv_api.ibv_ack_async_event(&event);
    }
}

static void close_failed(struct hv_rail *rail)
{
    struct hv_engine *engine = rail->engine;

    pthread_mutex_lock(&rail->lock);

    bool idle = LIST_EMPTY(&rail->qps);

    pthread_mutex_unlock(&rail->lock);
    if (!idle)
        return;
    hv_rail_stop_workers(rail);
    hw_unwatch(engine->core, rail->comp_channel->fd);
    pthread_rwlock_wrlock(&engine->device_lock);
    hv_mems_unpin_rail(rail);
    hv_rail_close(rail);
    pthread_rwlock_unlock(&engine->device_lock);
}

static void reopen(struct hv_rail *rail)
{
    struct hv_engine *engine = rail->engine;
    int count = 0;
    struct ibv_device **list = hv_api.ibv_get_device_list(&count);

    if (!list)
        return;
    pthread_rwlock_wrlock(&engine->device_lock);
    for (int i = 0; i < count; i++)
        if (!strcmp(list[i]->name, rail->device_name) && !hv_rail_open(rail, list[i]) &&
            hw_watch(engine->core, rail->comp_channel->fd, NULL))
            hv_rail_close(rail);
    pthread_rwlock_unlock(&engine->device_lock);
    hv_api.ibv_free_device_list(list);
}

static double fastest_live(const struct hv_engine *engine)
{
    double fastest = 0;

    for (unsigned i = 0; i < engine->rail_count; i++) {
        struct hv_port port = hv_rail_seen(engine->rails[i]);

        if (engine->rails[i]->state == HV_RAIL_LIVE && port.attr.state == IBV_PORT_ACTIVE &&
            hv_port_gbit(&port.attr) > fastest)
            fastest = hv_port_gbit(&port.attr);
    }
    return fastest;
}

static void activate(struct hv_rail *rail)
{
    struct hv_engine *engine = rail->engine;

    pthread_rwlock_wrlock(&engine->device_lock);
    hv_mems_pin_rail(rail);
    pthread_mutex_lock(&rail->lock);
    rail->generation++;
    rail->state = HV_RAIL_LIVE;
    pthread_mutex_unlock(&rail->lock);
    pthread_rwlock_unlock(&engine->device_lock);
    engine->activations++;
    hw_log(HAUL_LOG_INFO, "verbs: %s is now in use", rail->name);
    wake_conns(engine);
}

/* `had_event`: its device has raised an event. Returns how soon to look again, or INT_MAX. */
static int update_rail(struct hv_rail *rail, bool had_event)
{
    struct hv_port port;

    if (rail->state == HV_RAIL_CLOSED)
        reopen(rail);
    if (rail->state == HV_RAIL_FAILED)
        close_failed(rail);
    if (rail->state == HV_RAIL_LIVE && had_event)
        hv_rail_query(rail, &port);
    if (rail->state == HV_RAIL_INACTIVE && !hv_rail_query(rail, &port) &&
        !hv_rail_check(rail, fastest_live(rail->engine)))
        activate(rail);
    if (rail->state == HV_RAIL_LIVE)
        return INT_MAX;
    return rail->state == HV_RAIL_INACTIVE ? INACTIVE_MS : RETRY_MS;
}

static void *monitor(void *arg)
{
    struct hv_engine *engine = arg;
    const unsigned count = engine->rail_count;
    struct pollfd fds[HV_MAX_RAILS + 1];
    int64_t due[HV_MAX_RAILS];
    eventfd_t wakes;

    for (unsigned i = 0; i < count; i++)
        due[i] =
            engine->rails[i]->state == HV_RAIL_LIVE ? INT64_MAX : hw_now() + INACTIVE_MS * HW_MS;
    fds[count] = (struct pollfd){engine->wake_fd, POLLIN};
    while (!engine->stopping) {
        int64_t until = hv_buffers_progress(engine);

        for (unsigned i = 0; i < count; i++) {
            const struct hv_rail *rail = engine->rails[i];
            bool open = rail->state == HV_RAIL_LIVE || rail->state == HV_RAIL_INACTIVE;

            fds[i] = (struct pollfd){open ? rail->context->async_fd : -1, POLLIN};
            until = due[i] < until ? due[i] : until;
        }

        int64_t left = until - hw_now();

        if (poll(fds, count + 1,
                 until == INT64_MAX ? -1
                 : left < 0         ? 0
                                    : (int)(left / HW_MS + 1)) < 0)
            continue;
        if (fds[count].revents)
            eventfd_read(engine->wake_fd, &wakes);
        for (unsigned i = 0; i < count; i++) {
            if (fds[i].revents)
                take_events(engine->rails[i]);
            if (fds[i].revents & (POLLHUP | POLLERR | POLLNVAL))
                fail_rail(engine->rails[i]); /* the device was removed */
            if (!fds[i].revents && hw_now() < due[i])
                continue;

            int delay_ms = update_rail(engine->rails[i], fds[i].revents);

            due[i] = delay_ms == INT_MAX ? INT64_MAX : hw_now() + delay_ms * HW_MS;
        }
    }
    return NULL;
}

int hv_port_monitor_start(struct hv_engine *engine)
{
    engine->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (engine->wake_fd < 0)
        return hw_fail(HAUL_ERESOURCE, "cannot make an eventfd: %m");

    int status = hw_thread_start(&engine->port_monitor, "haul-rails", monitor, engine);

    if (status)
        close(engine->wake_fd);
    return status;
}

void hv_port_monitor_stop(struct hv_engine *engine)
{
    engine->stopping = true;
    eventfd_write(engine->wake_fd, 1);
    pthread_join(engine->port_monitor, NULL);
    close(engine->wake_fd);
}
