/* Loads a blob into a session, and shows its proofs to the peer. */
#include "plugin/core/initiator/proofs.h"

#include "plugin/core/initiator/premap.h"
#include "plugin/core/initiator/subscribe.h"
#include "plugin/core/state/wake.h"

#define WIRE_SIZE (1 + 3 * sizeof(uint64_t) + HW_PROOF_SIZE)
/* For one frame, and one hold of the session's lock. */
#define AT_ONCE 256

struct proof {
    struct hw_index_node node; /* by hw_proof_key() */
    uint8_t wire[WIRE_SIZE];   /* as in HW_FRAME_PROOFS */
};

static void send_frame(struct hw_session *session, const struct hw_writer *frame)
{
    if (frame->used && nt_link_is_alive(&session->link) &&
        !hw_session_send(session, HW_FRAME_PROOFS, frame, NULL))
        hw_initiator_of(session)->proofs_unacked++;
}

static bool has_whole(struct hw_session *session)
{
    return hw_index_find(&hw_initiator_of(session)->proofs, 0, 0);
}

/* Keeps a proof, and adds it to the frame unless the peer has no need of it. */
static int add(struct hw_session *session, enum hw_blob_scope scope, const struct hw_extent *listed,
               const uint8_t *bytes, struct hw_writer *frame)
{
    struct hw_index *proofs = &hw_initiator_of(session)->proofs;
    struct hw_proof_key key = hw_proof_key(scope, listed);
    struct proof *proof =
        HW_INDEX_OWNER(hw_index_find(proofs, key.major, key.minor), struct proof, node);

    /* A range is shown at each load, since the answer tells if the listed region is gone. */
    if (has_whole(session) || (proof && scope != HW_SCOPE_RANGES))
        return HAUL_OK;
    if (!proof) {
        if (!(proof = malloc(sizeof(*proof))))
            return hw_no_memory("a blob's proof");
        if (scope == HW_SCOPE_ALL)
            hw_index_free(proofs);
        hw_index_add(proofs, &proof->node, key.major, key.minor);
    }

    struct hw_writer out = hw_writer_on(proof->wire, sizeof(proof->wire));

    hw_put_int(&out, scope, 1);
    hw_put_int(&out, listed->id, 8);
    hw_put_int(&out, listed->address, 8);
    hw_put_int(&out, listed->length, 8);
    hw_put(&out, bytes, HW_PROOF_SIZE);
    hw_put(frame, proof->wire, sizeof(proof->wire));
    return HAUL_OK;
}

void hw_proofs_revoked(struct hw_session *session)
{
    nt_link_fail(&session->link, hw_fail(HAUL_EDENIED, "it has revoked its blobs: load a new one"));
}

static int follow_generation(struct hw_session *session, uint32_t generation)
{
    struct hw_initiator *initiator = hw_initiator_of(session);

    if (generation < initiator->generation)
        return hw_fail(HAUL_EDENIED, "\"%s\" has revoked this blob: load a new one", session->name);
    if (generation > initiator->generation) {
        initiator->generation = generation;
        hw_index_free(&initiator->proofs);
        hw_proofs_revoked(session);
    }
    return HAUL_OK;
}

/* No answer can come between a region's record and its proof, since both are under one lock. */
static int load_some(struct hw_session *session, struct hw_blob *blob, uint32_t first)
{
    uint8_t bytes[AT_ONCE * WIRE_SIZE];
    struct hw_writer frame = hw_writer_on(bytes, sizeof(bytes));
    int status = follow_generation(session, hw_identity_generation(&blob->contact.identity));

    if (!status && blob->scope == HW_SCOPE_ALL)
        status = add(session, HW_SCOPE_ALL, &(struct hw_extent){0}, blob->contact.token, &frame);
    for (size_t i = first; !status && i < hw_min(first + AT_ONCE, blob->region_count); i++) {
        struct hw_region_record record;

        hw_blob_get_region(&blob->regions, &record);
        if (blob->scope != HW_SCOPE_ALL)
            status =
                add(session, blob->scope, &record.extent, blob->proofs + i * HW_PROOF_SIZE, &frame);
        if (!status)
            status = hw_subscribe_add(session, &record);
        if (!status)
            hw_premap_add(session, &record.extent);
    }
    send_frame(session, &frame);
    return status;
}

int hw_proofs_load(struct hw_session *session, struct hw_blob *blob)
{
    int status = HAUL_OK;

    for (uint32_t first = 0; !status && (!first || first < blob->region_count); first += AT_ONCE) {
        hw_session_lock(session);
        status = load_some(session, blob, first);
        if (hw_initiator_of(session)->proofs_unacked || hw_initiator_of(session)->premap.left ||
            session->link.state == NT_DOWN)
            hw_session_unlock_and_schedule(session);
        else
            hw_session_unlock(session);
    }
    return status;
}

void hw_proofs_show(struct hw_session *session)
{
    const struct hw_index *proofs = &hw_initiator_of(session)->proofs;
    const size_t count = hw_index_count(proofs);

    for (size_t first = 0; first < count; first += AT_ONCE) {
        uint8_t bytes[AT_ONCE * WIRE_SIZE];
        struct hw_writer frame = hw_writer_on(bytes, sizeof(bytes));

        for (size_t i = first; i < hw_min(first + AT_ONCE, count); i++)
            hw_put(&frame, HW_CONTAINER(hw_index_at(proofs, i), struct proof, node)->wire,
                   WIRE_SIZE);
        send_frame(session, &frame);
    }
}

void hw_proofs_on_ack(struct hw_session *session, struct hw_reader *in)
{
    struct hw_initiator *initiator = hw_initiator_of(session);

    in->bad = !initiator->proofs_unacked;
    if (!in->bad && !--initiator->proofs_unacked)
        hw_initiator_reroute(session);
}

void hw_proofs_forget(struct hw_session *session, uint64_t id)
{
    struct hw_initiator *initiator = hw_initiator_of(session);
    struct hw_index_node *node = hw_index_find(&initiator->proofs, id, 0);
    struct hw_region_ref *ref = hw_region_table_by_id(&initiator->regions, id);

    if (node)
        hw_index_remove(&initiator->proofs, node);
    free(node);
    if (ref && initiator->subscribed && hw_region_ref_is_published(ref))
        hw_region_table_remove(&initiator->regions, id);
    hw_region_ref_put(ref);
}
