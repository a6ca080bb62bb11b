/* Opens a UCP context with the settings that we need. They apply to that context alone. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "plugin/base/text.h"
#include "ucx_backend/ucx.h"

/* Room in a TCP segment for our header and UCX's. */
#define HEADROOM 256

struct setting {
    const char *prefix; /* the transport's; older releases want the name without it */
    const char *name;
    const char *value;
    bool fixed; /* a guarantee depends on it, so it overrides the user's variable */
};

static const struct setting settings[] = {
    /* A cached registration outlives its region, and the peer's key with it. */
    {"", "RCACHE_ENABLE", "n", true},
    {"IB_", "REG_METHODS", "direct", true},
    /* The target of an emulated put or get checks neither key nor range. */
    {"", "PROTO_EMULATION_ENABLE", "n", true},
    {"TCP_", "PUT_ENABLE", "n", true},
    /* One host is the local engine's job, and these transports cannot report a dead peer. */
    {"", "TLS", "^sm,self,cuda_ipc"},
    /* Else creating an endpoint waits in connect() for a host that is down. */
    {"TCP_", "CONN_NB", "y"},
    /* The link watches peers. With a keepalive lane, 1.13 aborts if one dies in wireup. */
    {"", "KEEPALIVE_INTERVAL", "inf"},
    /* Chunks go out eagerly. */
    {"", "RNDV_THRESH", "inf"},
};

static const char *users_value(const char *prefix, const char *name)
{
    char variable[64];

    snprintf(variable, sizeof(variable), "UCX_%s%s", prefix, name);
    const char *value = getenv(variable);

    return value && *value ? value : NULL;
}

/* A release that lacks a setting refuses or ignores it. */
static void set(ucp_config_t *config, const char *prefix, const char *name, const char *value)
{
    char full[64];

    snprintf(full, sizeof(full), "%s%s", prefix, name);
    hw_ucx.ucp_config_modify(config, full, value);
    if (*prefix)
        hw_ucx.ucp_config_modify(config, name, value);
}

/*
 * A chunk that fits one segment crosses in one send() and one recv(). UCX does not check a segment
 * against the receiver's size, so the hello tells the peer how large a message may be.
 */
static int set_segment(struct ucx_context *context, ucp_config_t *config)
{
    const char *text = users_value("TCP_", "RX_SEG_SIZE");
    uint64_t size = UCX_CHUNK_SIZE + HEADROOM;
    char value[32];

    if (text) {
        char *unit;

        size = hw_min(strtoull(text, &unit, 10), HW_GIB);
        size *= !strncasecmp(unit, "k", 1) ? HW_KIB : !strncasecmp(unit, "m", 1) ? HW_MIB : 1;
        if (size < UCX_MIN_MESSAGE + HEADROOM || size > HW_GIB)
            return hw_fail(HAUL_EINVAL, "UCX_TCP_RX_SEG_SIZE=%s is not between 512 and 1024M",
                           text);
    }
    context->max_message = hw_min(size - HEADROOM, UCX_CHUNK_SIZE);
    snprintf(value, sizeof(value), "%llu", (unsigned long long)size);
    set(config, "TCP_", "RX_SEG_SIZE", value);
    if (!users_value("TCP_", "TX_SEG_SIZE"))
        set(config, "TCP_", "TX_SEG_SIZE", value);
    return HAUL_OK;
}

/*
 * On RDMA, a chunk leaves from where core gathered it as a zero-copy message. On TCP it does so as
 * a short one, which UCX allows only below the same threshold.
 */
static void set_zero_copy(ucp_config_t *config)
{
    glob_t nics;
    bool rdma = !glob("/sys/class/infiniband/*", GLOB_NOSORT, NULL, &nics);

    globfree(&nics);
    if (!users_value("", "ZCOPY_THRESH"))
        set(config, "", "ZCOPY_THRESH", rdma ? "4K" : "inf");
}

static int configure(struct ucx_context *context, ucp_config_t *config)
{
    for (size_t i = 0; i < HW_COUNT(settings); i++) {
        const struct setting *setting = &settings[i];

        if (setting->fixed || !users_value(setting->prefix, setting->name))
            set(config, setting->prefix, setting->name, setting->value);
    }
    /* Before 1.22 the newer protocols cannot be told not to emulate. */
    set(config, "", "PROTO_ENABLE", ucx_at_least(1, 22) ? "y" : "n");
    set_zero_copy(config);
    set(config, "", "NET_DEVICES", context->devices.list);
    return set_segment(context, config);
}

/* Lines such as "#  resource 0  :  md 0  dev 0  flags -- tcp/lo" end with a transport. */
static void list_transports(struct ucx_context *context)
{
    char *out = context->transports;
    char *text = NULL;
    char *rest;
    size_t length;
    FILE *report = open_memstream(&text, &length);

    if (!report)
        return;
    hw_ucx.ucp_context_print_info(context->handle, report);
    if (!fclose(report) && text)
        for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
            if (strstr(line, " resource "))
                hw_text_append(out, sizeof(context->transports), "%s%s", *out ? "," : "",
                               strrchr(line, ' ') + 1);
    free(text);
    context->has_rdma = strchr(out, ':'); /* as in rc_mlx5/mlx5_0:1 */
}

static int start(struct ucx_context *context)
{
    const ucp_params_t params = {
        .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
        .features = UCP_FEATURE_AM | UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP,
        .mt_workers_shared = 1,
    };
    ucp_config_t *config;
    ucs_status_t error = hw_ucx.ucp_config_read(NULL, NULL, &config);

    if (error)
        return hw_ucx_fail(HAUL_ENOPATH, "read its UCX_* settings", error);

    int status = configure(context, config);

    if (!status && (error = hw_ucx.ucp_init_version(1, 13, &params, config, &context->handle)))
        status = hw_ucx_fail(HAUL_ENOPATH, "start", error);
    hw_ucx.ucp_config_release(config);
    if (!status)
        list_transports(context);
    return status;
}

static int create(struct ucx_engine *ucx, const struct ucx_devices *devices)
{
    int status = hw_ucx_check_descriptors(UCX_START_DESCRIPTORS);
    sigset_t saved;

    if (status)
        return status;

    struct ucx_context *context = malloc(sizeof(*context));

    if (!context)
        return hw_no_memory("a UCX context");
    *context = (struct ucx_context){ucx, ucx->contexts, *devices};
    hw_ucx_enter_masked(&saved);
    status = start(context);
    hw_ucx_leave_masked(&saved);
    if (status)
        free(context);
    else
        ucx->contexts = context;
    return status;
}

static struct ucx_context *find(struct ucx_engine *ucx, const struct ucx_devices *devices)
{
    UCX_FOR_EACH_CONTEXT(context, ucx)
        if (!strcmp(context->devices.list, devices->list) &&
            IN6_ARE_ADDR_EQUAL(&context->devices.address.ip, &devices->address.ip))
            return context;
    return NULL;
}

int hw_ucx_context_get(struct ucx_engine *ucx, const struct ucx_devices *devices,
                       struct ucx_context **out)
{
    pthread_mutex_lock(&ucx->start_lock);
    int status = find(ucx, devices) ? HAUL_OK : create(ucx, devices);

    pthread_mutex_unlock(&ucx->start_lock);
    *out = find(ucx, devices);
    return status;
}
