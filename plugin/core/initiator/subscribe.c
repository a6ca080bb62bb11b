/* Keeps the table of a peer's regions in step with what the peer publishes. */
#include "plugin/core/initiator/subscribe.h"

#include "plugin/base/error.h"
#include "plugin/core/state/wake.h"
#include "plugin/core/wire/blob.h"

/*
 * A target answers a subscription with its published regions in the order of their ids. So a
 * published region in the table that it has passed over on the way to `confirmed` has been
 * deregistered, unless the proof for it came too late for that answer.
 */
static void confirm(struct hw_initiator *initiator, uint64_t confirmed)
{
    struct hw_region_ref *ref;
    uint64_t id = initiator->synced_id;

    while (!initiator->synced && !initiator->proofs_unacked && id < confirmed &&
           (ref = hw_region_table_after(&initiator->regions, id))) {
        id = ref->extent.id;
        if (id < confirmed && hw_region_ref_is_published(ref))
            hw_region_table_remove(&initiator->regions, id);
        hw_region_ref_put(ref);
    }
    initiator->synced_id = confirmed;
}

void hw_subscribe_on_synced(struct hw_session *session, struct hw_reader *in)
{
    confirm(hw_initiator_of(session), UINT64_MAX);
    hw_initiator_of(session)->outdated = false;
    hw_initiator_of(session)->synced = true;
    hw_initiator_of(session)->syncs_answered++;
    hw_wake(session->agent);
}

int hw_subscribe_add(struct hw_session *session, const struct hw_region_record *record)
{
    if (!hw_memory_is_known(&record->extent)) {
        if (!atomic_exchange(&hw_initiator_of(session)->logged_memory, true))
            hw_log(HAUL_LOG_WARN,
                   "peer \"%s\" has memory of kind %u, which this release does not know: such "
                   "regions are left out",
                   session->name, record->extent.memory);
        return HAUL_OK;
    }

    struct hw_region_ref *ref = hw_region_ref_new(record);
    int status = ref ? hw_region_table_add(&hw_initiator_of(session)->regions, ref)
                     : hw_no_memory("a peer's region");

    hw_region_ref_put(ref);
    return status;
}

void hw_subscribe_on_region(struct hw_session *session, struct hw_reader *in)
{
    struct hw_region_record record;

    if (!hw_blob_get_region(in, &record)) {
        in->bad = true;
        return;
    }
    confirm(hw_initiator_of(session), record.extent.id);

    int status = hw_subscribe_add(session, &record);

    if (status)
        nt_link_fail(&session->link, status);
    hw_wake(session->agent);
}
