/* The log's lines about paths. */
#include "plugin/core/initiator/path_log.h"

void hw_path_log(const struct hw_part *part, const char *denial)
{
    const struct hw_session *session = part->xfer->session;
    struct hw_initiator *initiator = hw_initiator_of(part->xfer->session);
    const char *engine = hw_engine_list[part->engine]->name;
    bool *told = &initiator->logged_path[part->engine][hw_lane_index(part->lane_queue)];

    if (!*told)
        hw_log(HAUL_LOG_INFO, "transfers to \"%s\" take %s/%s%s%s", session->name, engine,
               part->lane_name, part->why ? "; not " : "", part->why ? part->why : "");
    *told = true;
    if (denial[0] && !initiator->logged_denial) {
        hw_log(HAUL_LOG_WARN,
               "transfers to \"%s\" take %s/%s, since a much faster path was refused: %s",
               session->name, engine, part->lane_name, denial);
        initiator->logged_denial = true;
    }
}
