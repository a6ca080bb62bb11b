# Blobs, peers and standalone notifications.

cdef bytes pack(numbers):
    """An array of uint64."""
    cdef bytes packed = room_for(len(numbers) * sizeof(uint64_t))
    cdef uint64_t *items = <uint64_t *>chars(packed)
    for number in numbers:
        items[0] = number
        items += 1
    return packed


def export_blob(Agent agent, list regions):
    """With None, of all regions."""
    cdef bytes blob = None, handles = pack(regions or ())
    cdef haul_blob_params params
    cdef size_t length = 0
    cdef char *buffer
    cdef int status
    memset(&params, 0, sizeof(params))
    params.size = sizeof(params)
    if regions is not None:
        params.flags, params.region_count = HAUL_BLOB_SELECT, len(regions)
        params.regions = <const uint64_t *>chars(handles)
    while True:  # it can grow between asking for its length and taking it
        buffer = <char *>chars(blob)
        with nogil:
            status = api.blob_export(agent._handle, &params, buffer, &length)
        if status != HAUL_ESPACE and not check(status) and buffer:
            return blob[:length]
        length += length // 8
        blob = room_for(length)


def revoke_blobs(Agent agent):
    call(api.blobs_revoke, agent._handle)


def load_peer(Agent agent, bytes blob):
    cdef const char *data = blob
    cdef size_t length = len(blob)
    cdef uint64_t peer = 0
    cdef int status
    with nogil:
        status = api.peer_load(agent._handle, data, length, &peer)
    check(status)
    return peer


def unload_peer(uint64_t peer, bytes blob):
    check(api.peer_unload(peer, chars(blob), len(blob)))


def connect(Agent agent, bytes address, int64_t timeout_us):
    cdef const char *where = address
    cdef uint64_t peer = 0
    cdef int status
    with nogil:
        status = api.peer_connect(agent._handle, where, timeout_us, &peer)
    check(status)
    return peer


def remove_peer(uint64_t peer):
    call(api.peer_remove, peer)


def peer_set_revoked(Agent agent, uint64_t peer_id, bint revoke):
    cdef int status
    with nogil:
        status = (api.peer_revoke if revoke else api.peer_restore)(agent._handle, peer_id)
    check(status)


cdef class PeerInfo:
    cdef readonly uint64_t id
    cdef readonly str name, state, reason
    cdef readonly bint is_visitor, same_host

    def __init__(self, uint64_t peer):
        cdef haul_peer_info info
        cdef int status
        info.size = sizeof(info)
        with nogil:
            status = api.peer_info(peer, &info)
        check(status)
        self.id, self.name, self.reason = info.id, text(info.name), text(info.reason)
        self.state = "connecting" if info.state == HAUL_PEER_CONNECTING else "lost"
        if info.state == HAUL_PEER_CONNECTED:
            self.state = "connected"
        self.is_visitor = info.flags & HAUL_PEER_VISITOR
        self.same_host = info.flags & HAUL_PEER_SAME_HOST


cdef class Sync:
    """One round trip, after which the peer's published regions are known."""

    cdef uint64_t request

    def wait(self, uint64_t peer, int64_t timeout_us):
        cdef int status
        with nogil:
            status = api.peer_sync(peer, &self.request, timeout_us)
        return check(status) == HAUL_OK


cdef RegionInfo with_metadata(uint64_t peer, const haul_region_info *info):
    """None if the region has just gone."""
    cdef RegionInfo made = region_info(info)
    cdef size_t length = info.metadata_length
    cdef int status = HAUL_OK
    if length:
        made.metadata = room_for(length)
        status = api.peer_metadata(peer, info.id, <char *>chars(made.metadata), &length)
    return None if status == HAUL_ENOTFOUND or check(status) else made


def look_up(uint64_t peer, bytes name, int64_t timeout_us):
    cdef const char *title = name
    cdef haul_region_info info
    cdef int status
    info.size = sizeof(info)
    with nogil:
        status = api.peer_lookup(peer, title, timeout_us, &info)
    return None if status == HAUL_ENOTFOUND or check(status) else with_metadata(peer, &info)


def regions_of(uint64_t peer):
    cdef haul_region_info info
    cdef size_t index = 0
    cdef int status
    regions = []
    info.size = sizeof(info)
    while (status := api.peer_region(peer, index, &info)) != HAUL_ENOTFOUND:
        check(status)
        if (region := with_metadata(peer, &info)) is not None:
            regions.append(region)
        index += 1
    return regions


def notify(uint64_t peer, bytes message, marks):
    cdef bytes packed = pack(marks) if marks else None
    cdef const uint64_t *items = <const uint64_t *>chars(packed)
    cdef const char *data = message
    cdef size_t length = len(message), count = len(marks)
    cdef int status
    with nogil:
        status = api.notify_after(peer, data, length, items, count)
    check(status)
