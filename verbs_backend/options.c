#include "verbs_backend/options.h"

#include "plugin/base/util.h"

const struct hw_option_def hv_options[] = {
    {"verbs_gid_index", HW_OPTION_NUMBER, "auto",
     "the GID that RoCE uses; auto takes a routable RoCE v2 one", "auto", 0, 255},
    {"verbs_traffic_class", HW_OPTION_NUMBER, "0", "the traffic class (DSCP times 4) of packets",
     NULL, 0, 255},
    {"verbs_service_level", HW_OPTION_NUMBER, "0", "the service level of packets", NULL, 0, 15},
    {"verbs_qps", HW_OPTION_NUMBER, "1", "queue pairs to a peer on each rail", NULL, 1, 8},
    {0},
};
