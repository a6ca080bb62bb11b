/* Checks the proofs that a peer shows, and publishes to it what they reach. */
#include "plugin/core/target/scope.h"

#include "plugin/core/target/access.h"
#include "plugin/core/target/publish.h"

static void remember(struct hw_session *session, struct hw_proof_key key)
{
    struct hw_index_node *node = malloc(sizeof(*node));

    if (!node)
        nt_link_fail(&session->link, hw_no_memory("a proof"));
    else if (!hw_index_add(&hw_target_of(session)->proved, node, key.major, key.minor))
        free(node);
}

static void allow_all(struct hw_session *session)
{
    struct hw_target *target = hw_target_of(session);

    if (target->has_full_scope)
        return;
    target->has_full_scope = true;
    hw_index_free(&target->proved);
    hw_publish_all(session);
}

/* A deregistration closes the region before it takes the session's lock, and so misses no proof. */
static void allow_region(struct hw_session *session, uint64_t id)
{
    struct hw_region_ref *ref = hw_region_table_by_id(&session->agent->regions, id);

    if (ref && !hw_region_is_deregistered(hw_region_of(&ref->extent))) {
        remember(session, hw_proof_key(HW_SCOPE_REGIONS, &ref->extent));
        hw_publish_to(session, ref);
    } else {
        hw_access_revoke_proof(session, id);
    }
    hw_region_ref_put(ref);
}

/* The region that the blob lists may have given way to another. */
static void allow_range(struct hw_session *session, const struct hw_extent *listed)
{
    struct hw_region_ref *ref;
    bool is_gone = true;

    remember(session, hw_proof_key(HW_SCOPE_RANGES, listed));
    for (uint64_t id = 0;
         (ref = hw_region_table_next_at(&session->agent->regions, listed->address, id));
         hw_region_ref_put(ref)) {
        id = ref->extent.id;
        is_gone &= id != listed->id;
        hw_publish_to(session, ref);
    }
    if (is_gone && listed->id != HW_ALL_REGIONS)
        hw_access_send_revoke(session, HW_REVOKE_REGION, listed->id, false, HW_DEREGISTERED);
}

void hw_scope_on_proofs(struct hw_session *session, struct hw_reader *in)
{
    while (in->left) {
        enum hw_blob_scope scope = (enum hw_blob_scope)hw_get_int(in, 1);
        struct hw_extent listed = {.id = hw_get_int(in, 8)};

        listed.address = hw_get_int(in, 8);
        listed.length = hw_get_int(in, 8);

        const uint8_t *proof = hw_take(in, HW_PROOF_SIZE);

        in->bad |= scope > HW_SCOPE_RANGES || (scope == HW_SCOPE_REGIONS && !listed.id) ||
                   (scope == HW_SCOPE_RANGES && !listed.length);
        if (in->bad)
            return;
        if (!hw_secrets_verify(&session->agent->secrets, hw_proof_key(scope, &listed), proof))
            continue;
        if (scope == HW_SCOPE_ALL)
            allow_all(session);
        else if (scope == HW_SCOPE_REGIONS)
            allow_region(session, listed.id);
        else
            allow_range(session, &listed);
    }
    hw_session_send(session, HW_FRAME_PROOFS_ACK, NULL, NULL);
}
