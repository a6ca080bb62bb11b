/* The lane "process_vm": the kernel copies between the two processes, many segments in a call. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/uio.h>

#include "local_backend/costs.h"
#include "local_backend/denial.h"
#include "local_backend/direct.h"
#include "local_backend/local.h"
#include "local_backend/state.h"
#include "plugin/engine/cut.h"

#define SLICE_BYTES (512 * HW_KIB)
#define SLICE_SEGMENTS 128

struct vm_lane {
    struct local_direct direct;
    pid_t pid;
    struct local_pid_guard guard;
    atomic_int denial; /* the errno with which the kernel stopped allowing the calls */
    char why[LOCAL_WHY_SIZE];
};

/* The arguments of one system call. Entry 0 touches the peer's PID guard: see pid_guard.h. */
struct call {
    struct iovec local[1 + SLICE_SEGMENTS];
    struct iovec remote[1 + SLICE_SEGMENTS];
    size_t count;
    uint64_t word; /* our side of entry 0 */
};

static struct vm_lane *vm_of(struct hw_lane *lane)
{
    return HW_CONTAINER(lane, struct vm_lane, direct.lane);
}

static int peer_gone(const struct vm_lane *vm)
{
    return hw_fail(HAUL_ELOST, "the agent in process %d is gone", (int)vm->pid);
}

static int call_failed(struct vm_lane *vm, int error)
{
    /* A call fails only if it moved nothing, so EFAULT means that the PID guard is not there. */
    if (error == ESRCH || error == EFAULT)
        return peer_gone(vm);
    errno = error;
    if (error == ENOMEM)
        return hw_fail(HAUL_ERESOURCE, "cannot copy with process %d: %m", (int)vm->pid);
    atomic_store(&vm->denial, error);
    return hw_fail(HAUL_EIO, "cannot copy with process %d: %m", (int)vm->pid);
}

/* Makes the call, and stores how many bytes of entries 1 and up it moved, which may not be all. */
static int guarded_call(struct vm_lane *vm, struct call *call, bool write, uint64_t *moved)
{
    ssize_t done;

    call->word = 0;
    call->local[0] = (struct iovec){&call->word, sizeof(call->word)};
    call->remote[0] = (struct iovec){
        hw_pointer(vm->guard.address + (write ? LOCAL_PID_GUARD_SCRATCH : 0)), sizeof(call->word)};
    do {
        done = (write ? process_vm_writev : process_vm_readv)(vm->pid, call->local, call->count,
                                                              call->remote, call->count, 0);
    } while (done < 0 && errno == EINTR);
    if (done < 0)
        return call_failed(vm, errno);
    if (done < (ssize_t)sizeof(call->word) || (!write && call->word != vm->guard.nonce))
        return peer_gone(vm);
    *moved = (uint64_t)done - sizeof(call->word);
    return HAUL_OK;
}

static int touch_guard(struct vm_lane *vm, bool write)
{
    struct call call;
    uint64_t moved;

    call.count = 1;
    return guarded_call(vm, &call, write, &moved);
}

/*
 * A write cannot check the nonce in its own call, as a read does, so a batch of writes reads it
 * first.
 */
static int begin(struct local_direct *direct)
{
    return direct->head->write ? touch_guard(vm_of(&direct->lane), false) : HAUL_OK;
}

static void gather(struct call *call, struct hw_cursor *at)
{
    struct hw_seg seg;

    call->count = 1;
    while (call->count < HW_COUNT(call->local) && hw_cursor_next(at, UINT64_MAX, &seg)) {
        call->local[call->count] = (struct iovec){hw_pointer(seg.local), seg.length};
        call->remote[call->count++] = (struct iovec){hw_pointer(seg.remote), seg.length};
    }
}

static int copy_slice(struct local_job *job, struct hw_cursor slice)
{
    struct vm_lane *vm = HW_CONTAINER(job, struct vm_lane, direct.job);
    struct call call;

    while (slice.left) {
        struct hw_cursor end = slice;
        uint64_t moved;
        uint64_t segments;

        gather(&call, &end);

        int status = guarded_call(vm, &call, vm->direct.head->write, &moved);

        if (status)
            return status;
        if (!moved)
            return hw_fail(HAUL_EIO,
                           "cannot copy between %p here and %p in process %d: one of them is not "
                           "mapped, or does not allow the access",
                           call.local[1].iov_base, call.remote[1].iov_base, (int)vm->pid);
        if (moved == slice.left - end.left)
            slice = end;
        else
            hw_cursor_cut(&slice, moved, UINT64_MAX, &segments);
    }
    return HAUL_OK;
}

static void refuse(struct vm_lane *vm)
{
    struct hw_conn *conn = vm->direct.lane.conn;
    int denial = atomic_load(&vm->denial);

    if (denial)
        local_explain_denial(denial, local_conn_of(conn)->peer_uid, vm->why, sizeof(vm->why));
    else
        snprintf(vm->why, sizeof(vm->why), "%s", hw_error());
    vm->direct.lane.refused = vm->why;
}

/* A process can lose the permission at any time, as when its peer drops privileges. */
static int failed(struct local_direct *direct, int status)
{
    struct vm_lane *vm = vm_of(&direct->lane);

    if (status != HAUL_EIO || !atomic_load(&vm->denial))
        return status;
    refuse(vm);
    return hw_fail(status, "%s", vm->why);
}

/* Tries a read and a write, since a seccomp filter may allow only one of them. */
static void probe(struct vm_lane *vm)
{
    if (!vm->pid)
        vm->direct.lane.refused = "the peer is in another PID namespace; share one, as with "
                                  "--pid=container:NAME or shareProcessNamespace";
    else if (touch_guard(vm, false) || touch_guard(vm, true))
        refuse(vm);
}

/* A key is empty: the call needs only the PID and the addresses. */
static int key_export(struct hw_lane *lane, const struct hw_extent *region, void *mem,
                      struct hw_msg *out)
{
    *out = (struct hw_msg){.data = ""};
    return HAUL_OK;
}

static int key_import(struct hw_key *key, const struct hw_msg *in)
{
    return HAUL_OK;
}

static const struct hw_direct_ops ops = {
    .key_export = key_export,
    .key_import = key_import,
    .post = local_direct_post,
};

static int vm_open(struct hw_conn *conn, struct hw_lane **lane)
{
    struct vm_lane *vm = calloc(1, sizeof(*vm));

    if (!vm)
        return hw_no_memory("a lane");
    vm->pid = conn->peer_pid;
    vm->guard = local_conn_of(conn)->peer_pid_guard;
    vm->direct.begin = begin;
    vm->direct.failed = failed;
    vm->direct.lane = (struct hw_lane){
        .name = "process_vm",
        .conn = conn,
        .direct = &ops,
        /* Its bytes are cheaper than the ring's only once the copy threads are at work. */
        .fixed_ns = PROCESS_VM_FIXED_NS +
                    (local_engine_of(conn)->threads.queue.max_threads ? THREAD_WAKE_NS : 0),
        .segment_ns = PROCESS_VM_SEGMENT_NS,
        .byte_ns = PROCESS_VM_BYTE_NS,
    };
    vm->direct.job = (struct local_job){
        .run = copy_slice,
        .slice_bytes = SLICE_BYTES,
        .slice_segments = SLICE_SEGMENTS,
    };
    local_direct_init(&vm->direct, PROCESS_VM_THREAD_GAIN);
    if (vm->direct.lane.segment_ns < PROCESS_VM_SERIAL_NS)
        vm->direct.lane.segment_ns = PROCESS_VM_SERIAL_NS;
    if (!vm->guard.address)
        vm->direct.lane.refused =
            "the peer's sandbox forbids madvise(), without which this path is unsafe";
    else if (conn->initiator)
        probe(vm);
    *lane = &vm->direct.lane;
    return HAUL_OK;
}

static void vm_free(struct hw_lane *lane)
{
    free(vm_of(lane));
}

const struct local_lane_ops local_process_vm_lane = {
    .open = vm_open,
    .progress = local_direct_progress,
    .arm = local_direct_arm,
    .close = local_direct_close,
    .free = vm_free,
};
