# Facts, metrics and the log. The library reports them with its locks held, where no Python object
# may be made: the garbage collector could close an agent. So they go through a file or a socket.
from libc.stdio cimport FILE, fclose, fprintf

cdef extern from "stdio.h" nogil:
    FILE *open_memstream(char **, size_t *)

cdef extern from "python/binding/log.h" nogil:
    void hp_log_to_socket(int, const char *, void *) noexcept


cdef void add_fact(const char *section, const char *item, const char *key, const char *value,
                   void *file) noexcept nogil:
    fprintf(<FILE *>file, "%s%c%s%c%s%c%s%c", section, 0, item, 0, key, 0, value, 0)


cdef void add_metric(const haul_metric *metric, void *file) noexcept nogil:
    add_fact(metric.name, metric.engine, metric.rail, metric.peer, file)
    fprintf(<FILE *>file, "%llu%c%s%c%llu%c", <unsigned long long>metric.value, 0, metric.priority,
            0, <unsigned long long>metric.bound_ns, 0)


cdef void add_total(const haul_metric *metric, void *file) noexcept nogil:
    if metric.value and not metric.peer[0] and not metric.priority[0]:
        add_metric(metric, file)


def collect(uint64_t agent, bytes blob, bint metrics, bint only_totals=False):
    """The fields of all facts of a blob or an agent, or of its metrics, one after another."""
    cdef const char *data = chars(blob)
    cdef size_t size = len(blob or b""), length = 0
    cdef char *fields = NULL
    cdef FILE *file = open_memstream(&fields, &length)
    cdef int status, failed
    if not file:
        raise MemoryError
    with nogil:
        if data:
            status = api.blob_describe(data, size, add_fact, file)
        elif metrics:
            status = api.metrics(agent, add_total if only_totals else add_metric, file)
        else:
            status = api.describe(agent, add_fact, file)
        failed = fclose(file)
    try:
        check(status)
        if failed:
            raise MemoryError
        return fields[:length].decode("utf-8", "replace").split("\0")[:-1]
    finally:
        free(fields)


def metrics_text(Agent agent):
    cdef bytes room = None
    cdef size_t length = 0
    cdef char *buffer
    cdef int status
    while True:  # it can grow between asking for its length and taking it
        buffer = <char *>chars(room)
        with nogil:
            status = api.metrics_text(agent._handle, buffer, &length)
        if status != HAUL_ESPACE and not check(status) and buffer:
            return text(buffer)
        length += length // 8
        room = room_for(length)


def log_to_socket(int fd):
    """With -1, to standard error."""
    cdef int status
    with nogil:
        status = api.log_callback(&hp_log_to_socket if fd >= 0 else NULL, <void *><uintptr_t>fd)
    check(status)
