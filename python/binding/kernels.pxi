# Cues and teams.

def open_cue(Agent agent, list opened, uintptr_t word, uint32_t layers, int64_t timeout_us):
    cdef haul_cue_params params
    cdef uint64_t cue = 0
    cdef int status
    memset(&params, 0, sizeof(params))
    params.size, params.status = sizeof(params), <int32_t *>word
    params.layer_count, params.timeout_us = layers, timeout_us
    with nogil:
        status = api.cue_open(agent._handle, &params, &cue)
    check(status)
    opened.append(cue)


def cue_expect(uint64_t cue, uintptr_t stream, uint64_t peer, uintptr_t counter, uint64_t base):
    cdef int status
    with nogil:
        status = api.cue_expect(cue, <void *>stream, peer, <void *>counter, base)
    check(status)


def cue_step(uint64_t cue, uintptr_t stream, uint32_t layers, bint hold):
    cdef int status
    with nogil:
        status = (api.cue_hold if hold else api.cue_release)(cue, <void *>stream, layers)
    check(status)


def cue_wait(uint64_t cue, int64_t timeout_us):
    cdef int status
    with nogil:
        status = api.cue_wait(cue, timeout_us)
    return check(status) == HAUL_OK


def cue_cancel(uint64_t cue):
    call(api.cue_cancel, cue)


def cue_close(uint64_t cue):
    call(api.cue_close, cue)


def open_team(Agent agent, list opened, list peers, size_t local_count, list spans, list regions,
              uint32_t flags, int64_t sm_budget, uint32_t depth, int64_t timeout_us):
    """`spans` has the address and length of each local span, and then of each peer's in turn."""
    cdef bytes handles = pack(peers), ranges = pack(spans), ids = pack(regions)
    cdef haul_team_params params
    cdef uint64_t team = 0
    cdef int status
    memset(&params, 0, sizeof(params))
    params.size, params.flags = sizeof(params), flags
    if sm_budget >= 0:
        params.flags, params.sm_budget = flags | HAUL_XFER_SM_BUDGET, sm_budget
    params.peers, params.peer_count = <const uint64_t *>chars(handles), len(peers)
    params.locals, params.local_count = <const haul_span *>chars(ranges), local_count
    params.remotes = params.locals + local_count
    params.remote_count = (len(regions) - local_count) // max(len(peers), 1)
    params.regions = <const uint64_t *>chars(ids)
    params.queue_depth, params.timeout_us = depth, timeout_us
    with nogil:
        status = api.team_open(agent._handle, &params, &team)
    check(status)
    opened.append(team)


def team_handle(uint64_t team):
    cdef haul_device_team handle
    check(api.team_handle(team, HAUL_TEAM_LAYOUT, &handle))
    return (<char *>&handle)[: sizeof(handle)]


def team_arm(uint64_t team):
    call(api.team_arm, team)


def team_disarm(uint64_t team, int64_t timeout_us):
    cdef int status
    with nogil:
        status = api.team_disarm(team, timeout_us)
    return check(status) == HAUL_OK


def team_info(uint64_t team, uint32_t peer, uint32_t span):
    cdef haul_team_info info
    cdef int status
    info.size = sizeof(info)
    with nogil:
        status = api.team_info(team, peer, span, &info)
    check(status)
    error = error_for(info.status, text(info.reason)) if info.status < 0 else None
    return info.flags & HAUL_TEAM_DIRECT != 0, text(info.path), text(info.why), error


def team_close(uint64_t team):
    call(api.team_close, team)
