# The outcomes that the library's callbacks report.

cdef extern from "python/binding/completion.h" nogil:
    struct hp_queue:
        int fd
    struct hp_completion:
        uint64_t token
        char *reason
    hp_queue *hp_queue_new()
    void hp_queue_put(hp_queue *)
    hp_completion *hp_queue_take(hp_queue *)
    hp_completion *hp_completion_new(hp_queue *, uint64_t)
    void hp_complete(int, const char *, void *) noexcept
    int hp_completion_status(const hp_completion *)
    void hp_completion_hold(hp_completion *)
    void hp_completion_put(hp_completion *)

cdef extern from "Python.h":
    object PyErr_SetFromErrno(object)


cdef class Queue:
    """The tokens of the watches that have fired. Its descriptor is readable while it has any."""

    cdef hp_queue *queue

    def __cinit__(self):
        self.queue = hp_queue_new()
        if not self.queue:
            PyErr_SetFromErrno(OSError)

    def __dealloc__(self):
        hp_queue_put(self.queue)

    cdef hp_completion *completion(self, uint64_t token) except NULL:
        cdef hp_completion *made = hp_completion_new(self.queue, token)
        if not made:
            raise MemoryError
        return made

    def fileno(self):
        return self.queue.fd

    def take(self):
        """The oldest token, or 0."""
        cdef hp_completion *taken = hp_queue_take(self.queue)
        cdef uint64_t token = taken.token if taken else 0
        hp_completion_put(taken)
        return token


@cython.no_gc
cdef class Hold:
    """A CUDA stream's wait for a transfer or a counter."""

    cdef hp_completion *completion
    cdef uint64_t xfer, counter
    cdef bint told  # the program has learnt of its failure

    def __cinit__(self):
        self.completion = hp_completion_new(NULL, 0)
        if not self.completion:
            raise MemoryError

    def __dealloc__(self):
        hp_completion_put(self.completion)

    cdef inline int status(self):
        return hp_completion_status(self.completion)

    @property
    def pending(self):
        return self.status() == HAUL_PENDING
