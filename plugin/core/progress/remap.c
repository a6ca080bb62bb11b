/* Looks at the watched regions now and then, and renews those whose memory has changed. */
#include "plugin/core/progress/remap.h"

#include "plugin/core/progress/revocation.h"

#define LOOK_GAP (150 * HW_MS)

static void take_added(struct hw_remaps *remaps)
{
    for (struct hw_region *region = atomic_exchange(&remaps->added, NULL), *next; region;
         region = next) {
        next = region->next_watched;
        region->next_watched = remaps->watched;
        remaps->watched = region;
    }
}

static void renew(struct hw_region *region)
{
    if (!hw_revocation_done(&(struct hw_revocation){region->agent, region})) {
        region->agent->remaps.due = true;
        return;
    }
    pthread_mutex_lock(&region->lock);
    if (!region->revoked)
        hw_region_unregister(region);
    hw_region_pause(region, HW_REMAPPED, false);
    pthread_mutex_unlock(&region->lock);
}

/* False once nobody holds its memory, so that it needs no watching. */
static bool look_at(struct hw_region *region, bool verify)
{
    if (verify)
        hw_region_verify(region, false);
    if (region->pauses & 1u << HW_REMAPPED)
        renew(region);
    pthread_mutex_lock(&region->lock);
    bool watched = region->watched = region->identity || region->pauses & 1u << HW_REMAPPED;

    pthread_mutex_unlock(&region->lock);
    return watched;
}

int64_t hw_remaps_next_timeout(struct hw_agent *agent, int64_t now)
{
    const struct hw_remaps *remaps = &agent->remaps;

    if (!remaps->any)
        return HW_SLEEP_FOREVER;

    int64_t next_timeout = remaps->due ? remaps->swept_at + HW_REVOCATION_POLL_INTERVAL - now
                                       : remaps->looked_at + LOOK_GAP - now;

    return next_timeout > 0 ? next_timeout : 0;
}

void hw_remaps_progress(struct hw_agent *agent, int64_t now)
{
    struct hw_remaps *remaps = &agent->remaps;

    if (hw_remaps_next_timeout(agent, now))
        return;

    bool verify = now - remaps->looked_at >= LOOK_GAP;

    remaps->looked_at = verify ? now : remaps->looked_at;
    remaps->swept_at = now;
    remaps->due = false;
    take_added(remaps);
    for (struct hw_region **link = &remaps->watched, *region; (region = *link);) {
        struct hw_region *next = region->next_watched;

        if (look_at(region, verify)) {
            link = &region->next_watched;
        } else {
            *link = next;
            hw_region_ref_put(&region->ref);
        }
    }
    if (!remaps->watched) {
        remaps->any = false;
        if (remaps->added)
            remaps->any = true;
    }
}

void hw_remaps_stop(struct hw_agent *agent)
{
    struct hw_region *region;

    take_added(&agent->remaps);
    while ((region = agent->remaps.watched)) {
        agent->remaps.watched = region->next_watched;
        hw_region_ref_put(&region->ref);
    }
}
