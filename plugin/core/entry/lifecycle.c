/* Starts an agent's parts in order, and stops them. */
#include "plugin/core/entry/lifecycle.h"

#include <stdio.h>
#include <unistd.h>

#include "plugin/base/error.h"
#include "plugin/base/nics.h"
#include "plugin/base/sys.h"
#include "plugin/base/text.h"
#include "plugin/core/entry/cue.h"
#include "plugin/core/entry/events.h"
#include "plugin/core/entry/peer.h"
#include "plugin/core/entry/post.h"
#include "plugin/core/entry/register.h"
#include "plugin/core/entry/report.h"
#include "plugin/core/progress/loop.h"
#include "plugin/core/progress/revocation.h"
#include "plugin/core/progress/step.h"
#include "plugin/core/progress/thread.h"
#include "plugin/core/progress/wait.h"
#include "plugin/core/state/mailbox.h"
#include "plugin/core/state/notification.h"
#include "plugin/core/state/region.h"
#include "plugin/core/state/wake.h"
#include "plugin/gpu/gpu.h"

static int find_token(const struct nt_self *self, const struct nt_identity *identity,
                      uint8_t token[NT_TOKEN_SIZE])
{
    return hw_secrets_find_token(&HW_CONTAINER(self, struct hw_agent, self)->secrets, identity,
                                 token);
}

static int make_identity(struct hw_agent *agent, const char *name)
{
    const struct hw_options *options = &agent->config.options;
    struct nt_self *self = &agent->self;
    char host[128] = "";
    int status = name ? hw_check_name("agent", name) : HAUL_OK;

    if (!status)
        status = hw_random(&self->contact.id, sizeof(self->contact.id));
    if (!status)
        status = hw_secrets_init(&agent->secrets);
    if (status)
        return status;
    if (name) {
        snprintf(self->contact.name, sizeof(self->contact.name), "%s", name);
    } else {
        gethostname(host, sizeof(host) - 1);
        hw_text_clean(self->contact.name, sizeof(self->contact.name), host, strlen(host));
        hw_text_append(self->contact.name, sizeof(self->contact.name), ":%d", getpid());
    }
    self->key = hw_option_text(options, "key");
    self->advert = &agent->advert;
    self->find_token = find_token;
    agent->advert.devices = hw_option_text(options, "devices");
    self->notify_window = (uint64_t)hw_option_number(options, "notify_window");
    self->timeout_ns = agent->config.timeout_ns;
    self->tcp_only = hw_option_number(options, "notify");
    return HAUL_OK;
}

static int listen_for_peers(struct hw_agent *agent)
{
    const struct hw_options *options = &agent->config.options;
    struct nt_listen_options where = {hw_option_text(options, "bind"),
                                      hw_option_text(options, "advertise"),
                                      hw_option_text(options, "listen")};
    int status = nt_listener_open(&agent->self, &where, HW_COOKIE_LISTENER, &agent->listener);

    if (!status)
        agent->listen_port = nt_listener_port(agent->listener);
    return status;
}

static void apply_log_options(const struct hw_options *options)
{
    static atomic_bool warned;
    const struct hw_option *level = hw_option(options, "log_level");

    if (strcmp(level->source, "default") != 0)
        hw_log_set_level(HAUL_LOG_ERROR + (int)level->number);
    if (!atomic_exchange(&warned, true))
        hw_options_check_environment(options);
}

static int start(struct hw_agent *agent, const struct haul_agent_params *params)
{
    int status = hw_config_load(&agent->config, params->options, params->option_count);

    if (status)
        return status;
    apply_log_options(&agent->config.options);
    status = make_identity(agent, params->name);
    if (!status)
        status = hw_loop_open(agent);
    if (!status)
        status = listen_for_peers(agent);
    if (!status)
        status = hw_engines_start(agent);
    if (!status)
        hw_nics_check_option(hw_option_text(&agent->config.options, "devices"));
    if (!status && agent->config.progress_thread)
        status = hw_progress_thread_start(agent);
    if (!status)
        status = hw_metrics_file_start(agent);
    return status;
}

static void close_listener(struct hw_agent *agent)
{
    pthread_mutex_lock(&agent->loop.pass_lock);
    if (agent->listener)
        nt_listener_close(agent->listener);
    agent->listener = NULL;
    pthread_mutex_unlock(&agent->loop.pass_lock);
    nt_advert_stop(&agent->advert);
}

/* Takes down an agent that has no session left, or that has only partly started. */
static void stop(struct hw_agent *agent)
{
    hw_metrics_file_stop(agent);
    close_listener(agent);
    hw_progress_thread_stop(agent);
    hw_loop_stop(agent);
    hw_delayed_stop(&agent->delayed);
    /* All streams go on first, since the read of a counter may be stuck behind any of them. */
    hw_watchdog_stop(agent);
    hw_counter_waiters_stop(agent);
    hw_leases_stop(&agent->leases);
    hw_xfers_retire(agent);
    hw_peers_retire(agent);
    hw_regions_retire(agent);
    hw_remaps_stop(agent);
    hw_revocations_stop(agent);
    pthread_mutex_lock(&agent->describe_lock);
    hw_engines_stop(agent);
    pthread_mutex_unlock(&agent->describe_lock);
    hw_events_stop(agent);
    hw_mailboxes_stop(&agent->events);
    hw_gpu_unref();
    hw_object_retire(&agent->object);
}

static void free_agent(struct hw_object *object)
{
    struct hw_agent *agent = (struct hw_agent *)object;

    hw_parallel_stop(&agent->page_threads);
    hw_loop_close(agent);
    hw_fd_close(&agent->events.fd);
    hw_mailboxes_free(&agent->events);
    hw_peer_table_free(&agent->peer_table);
    hw_region_table_free(&agent->regions);
    hw_options_free(&agent->config.options);
    free(agent);
}

static void init(struct hw_agent *agent)
{
    struct hw_loop *loop = &agent->loop;

    pthread_mutex_init(&agent->register_lock, NULL);
    pthread_mutex_init(&agent->destroy_lock, NULL);
    pthread_mutex_init(&agent->describe_lock, NULL);
    pthread_mutex_init(&agent->counter_waiters.lock, NULL);
    pthread_mutex_init(&agent->leases.lock, NULL);
    pthread_mutex_init(&agent->peer_table.lock, NULL);
    pthread_mutex_init(&agent->watchdog.lock, NULL);
    for (int i = 0; i < HW_ENGINES; i++)
        pthread_mutex_init(&agent->engines[i].lock, NULL);
    hw_region_table_init(&agent->regions);
    nt_advert_init(&agent->advert);
    hw_events_init(&agent->events);
    hw_delayed_init(&agent->delayed);
    hw_loop_init(loop);
    hw_loop_add_poller(loop, &agent->revocations.poller, hw_revocations_poll);
    hw_loop_add_poller(loop, &agent->remaps.poller, hw_remaps_poll);
    hw_loop_add_poller(loop, &agent->leases.poller, hw_leases_poll);
    hw_loop_add_poller(loop, &agent->counter_waiters.poller, hw_counter_waiters_poll);
    hw_loop_add_poller(loop, &agent->delayed.poller, hw_delayed_poll);
}

int hw_agent_create(const struct haul_agent_params *params, struct hw_agent **out)
{
    struct hw_agent *agent = aligned_alloc(_Alignof(struct hw_agent), sizeof(*agent));

    if (!agent)
        return hw_no_memory("an agent");
    memset(agent, 0, sizeof(*agent));

    int status = hw_object_publish(&agent->object, HW_AGENT, NULL, free_agent);

    if (status) {
        free(agent);
        return status;
    }
    agent->flags = params->flags;
    init(agent);
    hw_gpu_ref();

    status = start(agent, params);
    if (status) {
        char cause[HW_ERROR_SIZE];

        snprintf(cause, sizeof(cause), "%s", hw_error());
        stop(agent);
        hw_object_put(&agent->object);
        return hw_fail(status, "%s", cause);
    }
    hw_gpu_limit_unmap_delay(hw_option_number(&agent->config.options, "gpu_unmap_after"));
    *out = agent;
    return HAUL_OK;
}

static bool has_no_sessions(void *agent)
{
    return hw_peer_table_is_empty(agent);
}

static void leave_all(struct hw_agent *agent, bool drop_unsent)
{
    struct hw_session *session;

    FOR_EACH_SESSION(session, agent, HW_ALL_PEERS)
        hw_session_leave(session, drop_unsent);
}

static bool wait_for_sessions(struct hw_agent *agent, int64_t timeout_ns)
{
    return hw_wait(
        agent, &(struct hw_wait){has_no_sessions, agent, timeout_ns, .poll_interval_ns = HW_MS});
}

/* Says why sessions are left. */
static int busy(struct hw_agent *agent)
{
    struct hw_session *session;

    hw_set_error("a peer or the GPU is still in the middle of a transfer");
    FOR_EACH_SESSION(session, agent, HW_ALL_PEERS) {
        hw_session_lock(session);
        if (hw_notif_any_undelivered(session))
            hw_set_error("notifications have yet to reach \"%s\"", session->name);
        hw_session_unlock(session);
    }
    return HAUL_EBUSY;
}

static int destroy(struct hw_agent *agent, hw_close_teams_fn close_teams)
{
    if (agent->loop.stopped)
        return hw_fail(HAUL_ESTALE, "the agent handle is stale");
    hw_peer_table_close(agent);
    /* This ends every wait that the callback may be in, so that its thread can be joined. */
    leave_all(agent, false);
    hw_wake(agent);
    hw_events_set_callback(agent, NULL, NULL);

    int status = hw_cues_close(agent);

    if (close_teams(agent) || status)
        return HAUL_EBUSY;

    bool gone = wait_for_sessions(agent, agent->config.busy_ns);

    if (!gone)
        leave_all(agent, true);
    if (!gone && !wait_for_sessions(agent, 20 * HW_MS))
        return busy(agent);
    if (atomic_exchange(&agent->dropping_peers, 0) > 0)
        return hw_fail(HAUL_ELOST, "a peer fell silent before it had all notifications");
    stop(agent);
    return HAUL_OK;
}

int hw_agent_destroy(struct hw_agent *agent, hw_close_teams_fn close_teams)
{
    if (hw_events_in_callback(agent))
        return hw_fail(HAUL_ESTATE, "an agent cannot be destroyed from its own callback");
    pthread_mutex_lock(&agent->destroy_lock);
    int status = destroy(agent, close_teams);

    pthread_mutex_unlock(&agent->destroy_lock);
    return status;
}
