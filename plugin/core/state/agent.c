/* The checks that every layer makes on an agent and on names. */
#include "plugin/core/state/agent.h"

#include "plugin/base/error.h"
#include "plugin/base/text.h"

int hw_check_name(const char *what, const char *name)
{
    size_t length = strnlen(name, HAUL_MAX_NAME + 1);

    if (length > HAUL_MAX_NAME)
        return hw_fail(HAUL_ELIMIT, "the %s's name is longer than %d bytes", what, HAUL_MAX_NAME);
    if (!length)
        return hw_fail(HAUL_EINVAL, "the %s's name is empty", what);
    if (!hw_text_is_plain(name, length))
        return hw_fail(HAUL_EINVAL, "the %s's name \"%s\" has a control character or is not UTF-8",
                       what, name);
    return HAUL_OK;
}

int hw_agent_check_open(const struct hw_agent *agent)
{
    return agent->closing ? hw_fail(HAUL_ESTATE, "the agent is being destroyed") : HAUL_OK;
}

int hw_agent_gpu_timeout(const struct hw_agent *agent, int64_t timeout_us, int64_t *timeout_ns)
{
    const int64_t day_us = 86400 * HW_SECOND / HW_US;

    if (timeout_us < 0 || timeout_us > day_us)
        return hw_fail(HAUL_EINVAL, "timeout_us is %lld, but a wait on the GPU lasts a day at most",
                       (long long)timeout_us);
    *timeout_ns = timeout_us ? timeout_us * HW_US : agent->config.timeout_ns;
    return HAUL_OK;
}

int hw_agent_write_blob(struct hw_agent *agent, uint32_t flags, struct hw_region_ref *const *refs,
                        uint32_t count, void *buffer, size_t *length)
{
    const bool brief = flags & HAUL_BLOB_BRIEF;
    struct hw_blob blob = {.scope = flags & HAUL_BLOB_RANGES   ? HW_SCOPE_RANGES
                                    : flags & HAUL_BLOB_SELECT ? HW_SCOPE_REGIONS
                                                               : HW_SCOPE_ALL,
                           .region_count = count};
    uint8_t *proofs = NULL;

    if (buffer && count && blob.scope != HW_SCOPE_ALL && !(proofs = calloc(count, HW_PROOF_SIZE)))
        return hw_no_memory("a blob");
    nt_self_contact(&agent->self, &blob.contact);

    int status = hw_secrets_issue(&agent->secrets, &blob, brief, refs, proofs);

    if (!status)
        status = hw_blob_write(&blob, refs, brief, buffer, length);
    free(proofs);
    return status;
}
