# What haulway.weights needs: passes over boxes, GPU memory of its own, and mailboxes.

WEIGHTS_UPDATE, WEIGHTS_APPLY = HAUL_WEIGHTS_UPDATE, HAUL_WEIGHTS_APPLY
WEIGHTS_DIGEST, WEIGHTS_CLEAR = HAUL_WEIGHTS_DIGEST, HAUL_WEIGHTS_CLEAR
FLOATS = {
    "float16": HAUL_FLOAT16, "bfloat16": HAUL_BFLOAT16, "float32": HAUL_FLOAT32,
    "float64": HAUL_FLOAT64,
}


cdef class GpuAllocation:
    """Memory from gpu_alloc()."""

    cdef readonly uintptr_t address
    cdef unsigned forks

    def __init__(self, int device, uint64_t length):
        cdef void *address = NULL
        cdef int status
        with nogil:
            status = api.gpu_alloc(device, length, &address)
        check(status)
        self.address, self.forks = <uintptr_t>address, forks

    def __dealloc__(self):
        if self.address and self.forks == forks:
            with nogil:
                api.gpu_free(<void *>self.address)


def weights_pass(uint32_t op, int device, uintptr_t stream, uintptr_t copy, boxes, dims, results):
    """The arrays are contiguous, and have a haul_box, haul_dims and a haul_box_result for each box."""
    cdef haul_weights_params params
    cdef int status
    memset(&params, 0, sizeof(params))
    params.size, params.op, params.device = sizeof(params), op, device
    params.stream, params.copy = <void *>stream, <void *>copy
    params.boxes, params.box_count = <const haul_box *>data_of(boxes), len(boxes)
    params.dims, params.dim_count = <const haul_dim *>data_of(dims), dims.shape[1]
    params.results = <haul_box_result *>data_of(results)
    with nogil:
        status = api.weights_pass(&params)
    check(status)


def open_mailbox(Agent agent):
    cdef uint64_t address = 0
    agent.check_process()
    check(api.mailbox_open(agent._handle, &address))
    return address


def next_in_mailbox(uint64_t agent, uint64_t address):
    """Waits for a message. Returns what follows the address, and the sender's handle."""
    cdef const haul_event *event = NULL
    cdef int status
    with nogil:
        status = api.mailbox_next(agent, address, -1, &event)
    check(status)
    try:
        return (<const char *>event.message)[sizeof(address) : event.message_length], event.peer
    finally:
        api.event_free(event)


def close_mailbox(uint64_t agent, uint64_t address):
    api.mailbox_close(agent, address)
