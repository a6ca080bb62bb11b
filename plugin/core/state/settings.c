/* The table of core's options, and their parsing. */
#include "plugin/core/state/settings.h"

#include "plugin/base/text.h"
#include "plugin/base/util.h"
#include "plugin/core/state/engines.h"

#define DAY (86400 * HW_SECOND)

static const struct hw_option_def core_options[] = {
    {"engine", HW_OPTION_SET, "auto", "the engines that may move data; auto takes the fastest",
     "auto,local,verbs,ucx,tcp"},
    {"disable", HW_OPTION_SET, "", "paths never to take",
     "local/ring,local/map,local/process_vm,local/cuda-ipc,local/cuda-ring,local/cuda-host,"
     "verbs/rdma,verbs/staged,verbs/gpu-ring,ucx/rma,ucx/staged,tcp/staged"},
    {"staging", HW_OPTION_CHOICE, "auto",
     "gather blocks into chunks: where faster, never or always", "auto,off,always"},
    {"devices", HW_OPTION_TEXT, "", "the NICs for the network engines; empty for all"},
    {"notify", HW_OPTION_CHOICE, "auto",
     "links to peers: shared memory on one host and TCP between hosts, or always TCP", "auto,tcp"},
    {"bind", HW_OPTION_TEXT, "",
     "address[:port[-port]] at which peers open links; empty for all interfaces"},
    {"advertise", HW_OPTION_TEXT, "",
     "the host[:port] list that blobs give peers; empty for what bind covers"},
    {"listen", HW_OPTION_TEXT, "", "host:port on which to accept peer_connect()"},
    {"key", HW_OPTION_SECRET, "", "the shared key of peer_connect(); needed beyond loopback"},
    {"timeout", HW_OPTION_DURATION, "10s", "how long a peer may be silent before it is lost", NULL,
     10 * HW_MS, DAY},
    {"busy_timeout", HW_OPTION_DURATION, "1s",
     "how long cancel, release, deregister and the like wait before they say busy", NULL, 0, DAY},
    {"progress_thread", HW_OPTION_BOOL, "on", "make progress while the program does not poll"},
    {"spin", HW_OPTION_DURATION, "50us", "how long a wait polls before it sleeps", NULL, 0,
     HW_SECOND},
    {"notify_window", HW_OPTION_SIZE, "32MiB",
     "unread notifications that one peer may leave here, or we there", NULL, 64 * HW_KIB,
     16 * HW_GIB},
    {"sm_budget", HW_OPTION_NUMBER, "auto",
     "thread blocks of the GPU copy kernel; 0 uses copy engines or the NIC only", "unlimited,auto",
     0, 1 << 20},
    {"gpu_unmap_after", HW_OPTION_DURATION, "2s",
     "how long unmapping a peer's memory waits for an idle GPU before it stalls a busy one", "idle",
     0, DAY},
    {"log_level", HW_OPTION_CHOICE, "warn", "what the process logs", "error,warn,info,debug"},
    {"metrics_dir", HW_OPTION_TEXT, "", "a folder in which to keep the metrics as Prometheus text"},
    {0},
};

int hw_config_load(struct hw_config *config, const struct haul_option *given, size_t count)
{
    const struct hw_option_def *tables[HW_ENGINES + 2] = {core_options};
    struct hw_options *options = &config->options;

    for (int i = 0, used = 1; i < HW_ENGINES; i++)
        if (hw_engine_list[i]->options)
            tables[used++] = hw_engine_list[i]->options;

    int status = hw_options_parse(options, tables, given, count);

    if (status)
        return status;
    config->engines = hw_option_text(options, "engine");
    if (hw_list_has(config->engines, "auto"))
        config->engines = NULL;
    config->disable = hw_option_text(options, "disable");
    config->staging = (enum hw_staging)hw_option_number(options, "staging");
    config->timeout_ns = hw_option_number(options, "timeout");
    config->busy_ns = hw_option_number(options, "busy_timeout");
    config->spin_ns = hw_option_number(options, "spin");
    /* Its two words read as -1 and -2, and so become HAUL_SM_UNLIMITED and HW_SM_AUTO. */
    config->sm_budget = (uint32_t)hw_option_number(options, "sm_budget");
    config->progress_thread = hw_option_number(options, "progress_thread");
    return HAUL_OK;
}
