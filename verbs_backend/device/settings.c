/*
 * Reads the fabric's settings, such as the GID index and the traffic class. Where our own option is
 * unset, the matching UCX_* variable applies, since both libraries use the same switches.
 */
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "plugin/base/option_value.h"
#include "verbs_backend/device/rail.h"

#define UCX_ROCE_CLASS 106

/* False if the variable is unset or useless. */
static bool take_variable(struct hv_setting *setting, const struct hw_option_def *def,
                          const char *name)
{
    const char *text = secure_getenv(name);
    char number_text[32];
    int64_t number;

    if (!text || !text[0])
        return false;
    if (strcasecmp(text, "auto") != 0) {
        /* UCX reads a partition key as hexadecimal, with or without its prefix. */
        bool bare = strstr(name, "PKEY") && strncasecmp(text, "0x", 2) != 0;

        snprintf(number_text, sizeof(number_text), "%s%s", bare ? "0x" : "", text);
        if (hw_option_value(def, number_text, &number)) {
            hw_log(HAUL_LOG_WARN, "verbs: %s=\"%s\" is ignored: %s", name, text, hw_error());
            return false;
        }
        setting->value = (int)number;
    }
    snprintf(setting->source, sizeof(setting->source), "%s", name);
    return true;
}

static struct hv_setting setting_of(const struct hv_engine *engine, const char *key,
                                    const char *suffix)
{
    /* The variable of a transport overrides the one for all of InfiniBand. */
    static const char *const prefixes[] = {"UCX_RC_MLX5_", "UCX_RC_VERBS_", "UCX_RC_", "UCX_IB_"};
    const struct hw_option *option = hw_option(engine->core->options, key);
    struct hv_setting setting = {(int)option->number, "default"};
    char name[sizeof(setting.source)];

    if (strcmp(option->source, "default") != 0) {
        snprintf(setting.source, sizeof(setting.source), "option %s", key);
        return setting;
    }
    for (size_t i = 0; i < HW_COUNT(prefixes); i++) {
        snprintf(name, sizeof(name), "%s%s", prefixes[i], suffix);
        if (take_variable(&setting, option->def, name))
            break;
    }
    return setting;
}

void hv_settings_read(struct hv_engine *engine)
{
    engine->gid_index = setting_of(engine, "verbs_gid_index", "GID_INDEX");
    engine->traffic_class = setting_of(engine, "verbs_traffic_class", "TRAFFIC_CLASS");
    engine->service_level = setting_of(engine, "verbs_service_level", "SL");
    engine->pkey = setting_of(engine, "verbs_pkey", "PKEY");
}

const char *hv_ucx_net_devices(void)
{
    return secure_getenv("UCX_NET_DEVICES");
}

struct hv_setting hv_traffic_class(const struct hv_rail *rail, bool ethernet)
{
    if (rail->engine->traffic_class.value >= 0)
        return rail->engine->traffic_class;
    if (!ethernet)
        return (struct hv_setting){0, "default"};

    int class = hw_topo_port_class(rail->engine->sysfs, rail->device_name, rail->port);

    return class < 0 ? (struct hv_setting){UCX_ROCE_CLASS, "default, as in UCX"}
                     : (struct hv_setting)
    {
        class, "the port's global class"
    };
}
