# What a server does for each request: choose pages of two views, prepare, post and wait.
import numpy

cdef extern from "python/binding/indices.h" nogil:
    struct hp_indices:
        const void *values
        uint64_t width
    struct hp_run:
        pass
    struct hp_descriptor:
        pass
    struct hp_selection:
        const hp_run *runs
        uint64_t run_count
        hp_indices indices
    struct hp_request:
        hp_selection *sides
        uint64_t count, op, xfer, bytes, layers, fault, position
    bint hp_pack_pages(uint32_t *, hp_indices, uint64_t, int)
    uint64_t hp_find_runs(const hp_descriptor *, const uint64_t *, uint64_t, hp_run *)
    int hp_prepare_request(const haul_api *, uint64_t, hp_request *)

cdef enum:
    LAST_PAGE = 0x7fffffff
    MOST_CACHED = 64  # groups that one remote view remembers

cdef object ndarray = numpy.ndarray
cdef object everything = slice(None)
cdef dict encryptions = {
    HAUL_ENCRYPTION_ON: "on", HAUL_ENCRYPTION_OFF: "off", HAUL_ENCRYPTION_LOCAL: "local"
}
cdef uint64_t views_made = 0


cdef bytes pages_of_list(list numbers, int last):
    cdef bytes packed = room_for(4 * len(numbers))
    cdef uint32_t *pages = <uint32_t *>chars(packed)
    cdef long page
    for number in numbers:
        if type(number) is not int:
            return None
        try:
            page = number
        except OverflowError:
            return None
        if not 0 <= page <= last:
            return None
        pages[0] = page
        pages += 1
    return packed


cpdef bytes pack_pages(numbers, Py_ssize_t size):
    """A list of ints, or a contiguous array of int32 or int64, as uint32. None for anything else,
    and if one is not below `size`."""
    cdef int last = min(size - 1, LAST_PAGE)
    cdef ArrayInterface *array
    cdef Py_ssize_t count
    if type(numbers) is list:
        return pages_of_list(numbers, last)
    if type(numbers) is not ndarray:
        return None
    capsule = numbers.__array_struct__
    array = interface_of(capsule)
    if array.ndim != 1 or array.kind != b"i" or array.itemsize not in (4, 8):
        return None
    count = array.shape[0]
    if not array.flags & ARRAY_NOT_SWAPPED or count > LAST_PAGE:
        return None
    if count > 1 and array.strides[0] != array.itemsize:
        return None
    packed = room_for(4 * count)
    if hp_pack_pages(<uint32_t *>chars(packed), hp_indices(array.data, array.itemsize), count, last):
        return packed
    return None


cdef class View:
    cdef readonly object _agent, _owner, _layout
    cdef readonly int _page_axis
    cdef readonly bytes _pages
    cdef public object _undo
    cdef tuple shape
    cdef int layer_axis
    # The views that differ only in their page numbers share these two.
    cdef uint64_t family
    cdef dict groups

    def __init__(self, agent, owner, layout, int page_axis=-1, bytes pages=None):
        global views_made
        self._agent, self._owner, self._layout = agent, owner, layout
        self._page_axis, self._pages = page_axis, pages
        self.shape, self.layer_axis = layout.shape, layout.layer_axis
        views_made += 1
        self.family, self.groups = views_made, {}

    def __getitem__(self, key):
        """A server does view[:, pages] for each request, and that leaves the layout as it is."""
        cdef tuple items = key if type(key) is tuple else (key,)
        cdef Py_ssize_t i, axis = len(items) - 1
        cdef View made
        if self._pages is not None or not 0 <= axis < len(self.shape) or axis == self.layer_axis:
            return self._index(items)
        for i in range(axis):
            if type(items[i]) is not slice or items[i] != everything:
                return self._index(items)
        numbers = items[axis]
        if type(numbers) is not ndarray and getattr(numbers, "ndim", 0) == 1:
            numbers = self._as_array(numbers)
        pages = pack_pages(numbers, self.shape[axis])
        if pages is None:
            return self._index(items)
        made = View.__new__(type(self))
        made._agent, made._owner, made._layout = self._agent, self._owner, self._layout
        made._page_axis, made._pages = axis, pages
        made.shape, made.layer_axis = self.shape, self.layer_axis
        made.family, made.groups = self.family, self.groups
        return made


cdef void set_side(haul_pages *side, bytes bases, bytes pages, uint64_t stride):
    side.bases, side.stride = <const uint64_t *>chars(bases), stride
    side.pages, side.page_count = <const uint32_t *>chars(pages), len(pages) // 4


cdef class Groups:
    """An array of haul_group, and the ids of their layers' regions."""

    cdef haul_group *items
    cdef size_t count
    cdef list rows  # which `items` points into
    cdef bytes local_ids, remote_ids
    cdef uint64_t peer
    cdef object memory

    def __init__(self, list rows, bytes local_ids, bytes remote_ids):
        """A row has the length, the dimensions, and both sides' strides, bases and pages."""
        cdef haul_group *group
        self.rows, self.local_ids, self.remote_ids = rows, local_ids, remote_ids
        self.items = <haul_group *>calloc(len(rows) + 1, sizeof(haul_group))
        if not self.items:
            raise MemoryError
        for length, dims, strides, bases, pages in rows:
            group = &self.items[self.count]
            group.layer_count, group.block_length = len(bases[0]) // 8, length
            set_side(&group.local, bases[0], pages[0], strides[0])
            set_side(&group.remote, bases[1], pages[1], strides[1])
            for count, local_stride, remote_stride in dims[:HAUL_MAX_DIMS]:
                group.dims[group.dim_count] = haul_dim(count, local_stride, remote_stride)
                group.dim_count += 1
            self.count += 1

    def __dealloc__(self):
        free(self.items)


cdef inline object key_of(View local, uint32_t op):
    return (local.family << 8 | (local._page_axis + 1)) << 1 | (op == HAUL_WRITE)


cdef class Transfer:
    cdef readonly uint64_t _handle
    cdef readonly object _peer
    cdef public object _memory  # the local regions that it uses
    cdef public uint64_t _layers  # into how many a cue may cut it
    cdef Agent agent
    cdef uint64_t peer

    def __init__(self, peer):
        self._peer, self.agent, self.peer = peer, peer.agent, peer._handle
        self._memory, self._layers = None, 1
        self.agent.check()

    def __dealloc__(self):
        if self._handle:
            with nogil:
                api.xfer_detach(self._handle)

    cdef int prepare(self, haul_xfer_params *params, uint32_t op, uint32_t flags,
                     int64_t sm_budget) noexcept:
        params.size, params.op, params.flags = sizeof(haul_xfer_params), op, flags
        if sm_budget >= 0:
            params.flags, params.sm_budget = flags | HAUL_XFER_SM_BUDGET, sm_budget
        with nogil:
            return api.xfer_prepare(self.peer, params, &self._handle)

    cdef int prepare_groups(self, Groups groups, const haul_group *items, uint32_t op,
                            uint32_t flags, int64_t sm_budget) except? -1:
        cdef haul_xfer_params params
        memset(&params, 0, sizeof(params))
        params.local_regions = <const uint64_t *>chars(groups.local_ids)
        params.remote_regions = <const uint64_t *>chars(groups.remote_ids)
        if groups.count == 1 and not items.dim_count:
            # Unlike a group's, these pages are known to be in host memory.
            params.layer_count, params.block_length = items.layer_count, items.block_length
            params.local, params.remote = items.local, items.remote
        else:
            params.groups, params.group_count = items, groups.count
        return self.prepare(&params, op, flags, sm_budget)

    def _prepare(self, uint32_t op, uint32_t flags, int64_t sm_budget, Groups groups):
        check(self.prepare_groups(groups, groups.items, op, flags, sm_budget))

    def _remember(self, uint32_t op, View local, View remote, Groups groups):
        """Lets _prepare_again() take views that differ from these only in their page numbers."""
        if len(remote.groups) >= MOST_CACHED:
            remote.groups.clear()
        groups.peer, groups.memory = self.peer, self._memory
        remote.groups[key_of(local, op)] = groups

    def _prepare_again(self, uint32_t op, uint32_t flags, int64_t sm_budget, near, far):
        """False if nothing is remembered for such views, or the library refuses them."""
        cdef View local, remote
        cdef Groups groups
        cdef haul_group group
        if not isinstance(near, View) or not isinstance(far, View):
            return False
        local, remote = near, far
        groups = remote.groups.get(key_of(local, op))
        if groups is None or groups.peer != self.peer or local._page_axis != remote._page_axis:
            return False
        group = groups.items[0]
        if local._pages is not None:
            group.local.pages = <const uint32_t *>chars(local._pages)
            group.remote.pages = <const uint32_t *>chars(remote._pages)
            group.local.page_count = len(local._pages) // 4
            group.remote.page_count = len(remote._pages) // 4
        if not group.local.page_count:
            return False
        self._memory = groups.memory
        return self.prepare_groups(groups, &group, op, flags, sm_budget) == HAUL_OK

    def _prepare_blocks(self, uint32_t op, uint32_t flags, int64_t sm_budget, table):
        """`table` is a contiguous array of N x 3 uint64."""
        cdef haul_xfer_params params
        memset(&params, 0, sizeof(params))
        params.blocks, params.block_count = <const haul_block *>data_of(table), table.size // 3
        check(self.prepare(&params, op, flags, sm_budget))

    def _prepare_indices(self, uint32_t op, local_runs, local, remote_runs, remote):
        """Returns the bytes, layers, fault and position of indices.h's hp_request."""
        cdef hp_request request
        cdef int status
        memset(&request, 0, sizeof(request))
        request.sides[0] = hp_selection(
            <const hp_run *>data_of(local_runs), len(local_runs),
            hp_indices(data_of(local), local.itemsize))
        request.sides[1] = hp_selection(
            <const hp_run *>data_of(remote_runs), len(remote_runs),
            hp_indices(data_of(remote), remote.itemsize))
        request.count, request.op = len(local), op
        with nogil:
            status = hp_prepare_request(api, self.peer, &request)
        self._handle = request.xfer
        if not request.fault:
            check(status)
        return request.bytes, request.layers, request.fault, request.position

    cdef bint outcome(self, int status) except -1:
        """Whether it has ended. Its failure also tells the program of its holds' failures."""
        if status < 0:
            self.agent.check_process()
            self.agent.note_told(self._handle, 0, False)
            check(status)
        self.agent.check()
        return status == HAUL_OK

    def _post(self, uint32_t flags, bytes message, tuple signal, tag, uint64_t lease,
              uintptr_t event, marks, tuple round):
        """`signal` is the counter's region and address and the value; `round` a cue and a stream."""
        cdef bytes packed = pack(marks) if marks else None
        cdef haul_post_params params
        cdef uint64_t cue = 0
        cdef uintptr_t stream = 0
        cdef int status
        self.agent.check()
        memset(&params, 0, sizeof(params))
        params.size, params.lease, params.cuda_event = sizeof(params), lease, <void *>event
        params.marks, params.mark_count = <const uint64_t *>chars(packed), len(marks)
        if message is not None:
            flags |= HAUL_POST_NOTIFY
            params.message, params.message_length = chars(message), len(message)
        if signal is not None:
            params.signal_region, params.signal_address, params.signal_value = signal
        if tag is not None:
            flags |= HAUL_POST_EVENT
            params.user_data = tag
        if round is not None:
            cue, stream = round
        params.flags = flags
        with nogil:
            if cue:
                status = api.cue_post(cue, <void *>stream, self._handle, &params)
            else:
                status = api.xfer_post(self._handle, &params)
        check(status)

    def _wait(self, int64_t timeout_us):
        cdef int status
        with nogil:
            status = api.xfer_wait(self._handle, timeout_us)
        return self.outcome(status)

    def _watch(self, Queue queue, uint64_t token):
        """True if the token will come when it ends. Otherwise it must be polled."""
        cdef hp_completion *completion = queue.completion(token)
        cdef int status
        with nogil:
            status = api.xfer_watch(self._handle, hp_complete, completion)
        if status != HAUL_PENDING:
            hp_completion_put(completion)
        return status == HAUL_PENDING

    def _cancel(self):
        call(api.xfer_cancel, self._handle)

    def _release(self):
        call(api.xfer_release, self._handle)

    def _info(self):
        cdef haul_xfer_info info
        cdef int status
        info.size = sizeof(info)
        with nogil:
            status = api.xfer_info(self._handle, &info)
        check(status)
        return (info.bytes, info.segments, text(info.path), text(info.why), info.duration_ns / 1e9,
                encryptions.get(info.encryption))


def find_runs(descriptors, regions):
    """Folds rows of (address, length, device) into rows of indices.h's hp_run."""
    cdef const hp_descriptor *rows = <const hp_descriptor *>data_of(descriptors)
    cdef const uint64_t *ends = <const uint64_t *>data_of(regions)
    runs = numpy.empty((hp_find_runs(rows, ends, len(descriptors), NULL), 5), numpy.uint64)
    hp_find_runs(rows, ends, len(descriptors), <hp_run *>data_of(runs))
    return runs
