# An agent's life, its events, and the holds whose failures it must report.
from cpython.pythread cimport PyThread_get_thread_ident
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

# Python runs its signal handlers only between calls, so no call may wait for longer.
cdef int64_t slice_us = 50_000
SLICE_US = slice_us

cdef set open_agents = set()
cdef list never_freed = []  # the memory of agents that a frozen peer may still touch
cdef unsigned forks = 0
cdef unsigned long main_thread = threading.main_thread().ident


cdef int64_t now_us() noexcept:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec * 1_000_000 + time.tv_nsec // 1000


cdef int destroy(uint64_t handle):
    cdef int status
    with nogil:
        status = api.agent_destroy(handle)
    if status == HAUL_OK or status == HAUL_ESTALE:
        open_agents.discard(handle)
    return status


cdef bint abandon(uint64_t handle):
    """Ends an agent that was not closed. False if its memory may still be touched."""
    if destroy(handle) == HAUL_ELOST:  # said once, of notifications that could not be delivered
        destroy(handle)
    return handle not in open_agents


def abandon_all():
    for handle in list(open_agents):
        abandon(handle)


def after_fork():
    global forks, main_thread
    forks += 1
    main_thread = PyThread_get_thread_ident()
    open_agents.clear()


# The collector must not see `_regions`, or it could free that memory ahead of the agent.
@cython.no_gc
cdef class Agent:
    cdef readonly uint64_t _handle
    cdef readonly dict _regions  # its keys keep the registered memory alive
    cdef readonly dict _cue_statuses  # by address; a queued hold may write one after its cue's end
    cdef public bint _has_handler
    cdef list holds
    cdef unsigned forks
    cdef const haul_event *last_event  # that the main thread took

    def __cinit__(self):
        self._regions, self._cue_statuses, self.holds, self.forks = {}, {}, [], forks

    def __dealloc__(self):
        if self._handle and self.forks == forks and not abandon(self._handle):
            never_freed.append((self._regions, self._cue_statuses))
        elif self._regions:
            self._regions.clear()  # each refers to this
        if self.last_event:
            api.event_free(self.last_event)

    def _create(self, bytes name, bint peer_events, bint failure_events, list options):
        """Returns its name, id and listening port."""
        cdef bytes room = room_for(len(options) * sizeof(haul_option))
        cdef haul_option *pairs = <haul_option *>chars(room)
        cdef haul_agent_params params
        cdef haul_agent_info info
        cdef int status
        memset(&params, 0, sizeof(params))
        params.size, info.size = sizeof(params), sizeof(info)
        params.flags = HAUL_AGENT_PEER_EVENTS * peer_events
        params.flags |= HAUL_AGENT_FAILURE_EVENTS * failure_events
        params.name, params.options = chars(name), pairs
        for key, value in options:
            pairs[params.option_count] = haul_option(chars(key), chars(value))
            params.option_count += 1
        with nogil:
            status = api.agent_create(&params, &self._handle)
        check(status)
        open_agents.add(self._handle)
        check(api.agent_info(self._handle, &info))
        return text(info.name), info.id, info.listen_port

    def _destroy(self):
        check(destroy(self._handle))

    cdef int check_process(self) except -1:
        if self.forks != forks:
            raise ClosedError(
                "this agent is the parent process's, and agents do not survive fork(): create a new "
                "Agent in the child, and give it blobs. With CUDA, start workers with 'spawn'"
            )

    cdef Hold failed_hold(self):
        """The oldest one whose failure the program has not learnt of. It forgets what is over."""
        cdef Hold hold, failed = None
        cdef Py_ssize_t kept = 0
        cdef int status
        for hold in self.holds:
            status = hold.status()
            if status != HAUL_OK and not hold.told:
                self.holds[kept] = hold
                kept += 1
                if status < 0 and failed is None:
                    failed = hold
        del self.holds[kept:]
        return failed

    cdef int check(self) except -1:
        cdef Hold failed
        self.check_process()
        if self.holds and (failed := self.failed_hold()) is not None and not self._has_handler:
            failed.told = True
            raise error_for(
                failed.status(),
                "a held CUDA stream went on without its data, so do not use what it has computed "
                f"since: {text(failed.completion.reason)}",
            )

    def _check(self):
        """Raises the failure of a hold that the program has not learnt of, once."""
        self.check()

    def _has_failed_hold(self):
        return self.forks == forks and self.failed_hold() is not None

    cdef void note_told(self, uint64_t xfer, uint64_t counter, bint only_one):
        cdef Hold hold
        for hold in self.holds:
            if hold.xfer != xfer or hold.told or (not xfer and hold.counter != counter):
                continue
            if not only_one or hold.status() < 0:
                hold.told = True
                if only_one:
                    break

    def _hold(self, Hold hold, int device, uintptr_t stream, uint64_t xfer, uintptr_t counter,
              uint64_t value, int64_t timeout_us):
        cdef haul_hold_params params
        cdef int status
        self.check()
        memset(&params, 0, sizeof(params))
        params.size, params.stream, params.xfer = sizeof(params), <void *>stream, xfer
        params.counter, params.value, params.timeout_us = <void *>counter, value, timeout_us
        params.fn, params.arg = hp_complete, hold.completion
        if device >= 0:
            params.flags, params.device = HAUL_HOLD_DEVICE, device
        hold.xfer, hold.counter = xfer, counter
        self.holds.append(hold)
        hp_completion_hold(hold.completion)
        with nogil:
            status = api.stream_hold(self._handle, &params)
        if status:
            hp_complete(HAUL_OK, "", hold.completion)
        check(status)

    def _mark(self, int device, uintptr_t stream):
        cdef uint64_t mark = 0
        cdef int status
        with nogil:
            status = api.stream_mark(self._handle, device, <void *>stream, &mark)
        check(status)
        return mark

    def _wait_mark(self, uint64_t mark, int64_t timeout_us):
        cdef int status
        with nogil:
            status = api.mark_wait(self._handle, mark, timeout_us)
        return check(status) == HAUL_OK

    cdef object make_event(self, const haul_event *event):
        """It fills the fields in itself, since a frozen dataclass's constructor takes 2 us."""
        made = object.__new__(self._event_class)
        PyObject_GenericSetAttr(made, "__dict__", {
            "type": self._event_types[event.type],
            "message": (<const char *>event.message)[: event.message_length],
            "peer_name": text(event.peer_name),
            "peer_id": event.peer_id,
            "error": error_for(event.status, text(event.reason)) if event.status < 0 else None,
            "tag": event.user_data,
            "lease": event.lease,
            "_peer_handle": event.peer,
            "_find_peer": self._peer_for,
        })
        return made

    cdef object take(self, int64_t timeout_us):
        cdef const haul_event *event = NULL
        cdef int status
        with nogil:
            status = api.event_next(self._handle, timeout_us, &event)
        if check(status) == HAUL_PENDING:
            return None
        try:
            PyErr_CheckSignals()
            made = self.make_event(event)
            if <unsigned long>PyThread_get_thread_ident() == main_thread:
                undo = hp_undo_new(partial(self._give_back, <uintptr_t>event))
                PyObject_GenericSetAttr(made, "_undo", undo)
        except BaseException:
            self.requeue(event)
            raise
        if event.type == HAUL_EVENT_STREAM_FAILED:
            self.note_told(event.xfer, event.user_data, True)
        if <unsigned long>PyThread_get_thread_ident() == main_thread:
            event, self.last_event = self.last_event, event
        api.event_free(event)
        return made

    cdef void requeue(self, const haul_event *event) noexcept:
        if api.event_requeue(self._handle, event):
            api.event_free(event)

    def _give_back(self, uintptr_t event):
        if event == <uintptr_t>self.last_event:
            self.last_event = NULL
            self.requeue(<const haul_event *>event)

    def _take_event(self, int64_t timeout_us):
        return self.take(timeout_us)

    def next_event(self, timeout=None):
        """next_event($self, /, timeout=None)\n--\n
Takes the oldest event. None if none came within `timeout` seconds."""
        cdef int64_t left = 0 if type(timeout) is int and not timeout else self._us(timeout)
        cdef int64_t end = now_us() + left
        self.check_process()
        while True:
            if self._has_handler:
                raise StateError("the agent's events go to its handler: call on_event(None) first")
            event = self.take(min(left, slice_us))
            left = end - now_us() if left else 0
            if event is not None or left <= 0:
                return event
            PyErr_CheckSignals()

    def _event_fd(self):
        cdef int fd = -1
        self.check_process()
        check(api.event_fd(self._handle, &fd))
        return fd

    def _progress(self):
        cdef int status
        with nogil:
            status = api.agent_progress(self._handle)
        check(status)

    def _read_counter(self, uintptr_t counter):
        cdef uint64_t value = 0
        cdef int status
        with nogil:
            status = api.counter_read(self._handle, <void *>counter, &value)
        check(status)
        return value

    def _wait_counter(self, uintptr_t counter, uint64_t value, int64_t timeout_us):
        cdef int status
        with nogil:
            status = api.counter_wait(self._handle, <void *>counter, value, timeout_us)
        return check(status) == HAUL_OK

    def _watch_counters(self, Queue queue, uint64_t token):
        """Returns how often, in seconds, the counters must be read though the watch is silent."""
        cdef hp_completion *completion = queue.completion(token)
        cdef int64_t poll_us = 0
        cdef int status = api.counter_watch(self._handle, hp_complete, completion, &poll_us)
        if status:
            hp_completion_put(completion)
        check(status)
        return poll_us / 1e6

    def _open_lease(self, list opened, uint64_t id, int64_t duration_us):
        cdef haul_lease_params params
        cdef int status
        memset(&params, 0, sizeof(params))
        params.size, params.id, params.duration_us = sizeof(params), id, duration_us
        with nogil:
            status = api.lease_open(self._handle, &params, &id)
        check(status)
        opened.append(id)

    def _extend_lease(self, uint64_t id, int64_t duration_us):
        check(api.lease_extend(self._handle, id, duration_us))

    def _revoke_lease(self, uint64_t id, int64_t timeout_us):
        cdef int status
        with nogil:
            status = api.lease_revoke(self._handle, id, timeout_us)
        check(status)
