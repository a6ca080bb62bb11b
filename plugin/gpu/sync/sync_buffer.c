/* Boards, and the doors in them. */
#include <stdlib.h>
#include <string.h>

#include "plugin/gpu/copy/launch.h"
#include "plugin/gpu/gpu.h"
#include "plugin/gpu/memory/buffer.h"

struct board {
    struct hw_gpu_board public;
    struct hw_gpu_device *device;
    struct hw_gpu_buffer *on_gpu;
    struct hw_gpu_buffer *pinned;
    struct hw_gpu_task disposal;
};

struct hw_gpu_door {
    struct hw_gpu_flag *flag;
    uint64_t address;
    bool asked; /* the status is stored, and a read is out */
};

static struct board *board_of(const struct hw_gpu_board *public)
{
    return HW_CONTAINER(public, struct board, public);
}

/* Queues a copy in the stream that no signal holds up, and has it raise the flag afterwards. */
static int start_copy(struct hw_gpu_flag *flag, struct hw_piece piece)
{
    CUstream stream = flag->device->streams[HW_GPU_STREAM_READ];
    struct hw_gpu_scope scope;
    int status = hw_gpu_enter(flag->device, &scope);

    if (status)
        return status;
    status = hw_gpu_conclude(flag, stream, hw_gpu_copy_little(flag->device, stream, piece));
    hw_gpu_exit(&scope);
    return status;
}

int hw_gpu_board_write(struct hw_gpu_board *board, uint64_t offset, const void *data, size_t length)
{
    struct hw_gpu_device *device = board_of(board)->device;
    struct hw_gpu_buffer *bounce = NULL;
    struct hw_gpu_flag *flag = NULL;
    int status = hw_gpu_buffer_fit(device, HW_GPU_PINNED, length, &bounce);

    if (!status)
        status = hw_gpu_flag_get(device, &flag);
    if (!status && data)
        memcpy(hw_pointer(bounce->address), data, length);
    else if (!status)
        memset(hw_pointer(bounce->address), 0, length);
    if (!status)
        status =
            start_copy(flag, (struct hw_piece){board->on_gpu + offset, bounce->address, length});
    if (!status)
        status = hw_gpu_flag_wait(flag);
    hw_gpu_flag_put(flag);
    hw_gpu_buffer_put(&bounce);
    return status;
}

int hw_gpu_board_open(int device, size_t gpu_size, size_t host_size, struct hw_gpu_board **out)
{
    struct board *board = calloc(1, sizeof(*board));
    int status = board ? hw_gpu_device(device, &board->device) : hw_no_memory("kernels' words");

    if (!status)
        status = hw_gpu_buffer_fit(board->device, HW_GPU_ON_DEVICE, gpu_size, &board->on_gpu);
    if (!status)
        status = hw_gpu_buffer_fit(board->device, HW_GPU_PINNED, host_size, &board->pinned);
    if (!status) {
        board->public = (struct hw_gpu_board){device, board->on_gpu->address,
                                              hw_pointer(board->pinned->address)};
        memset(board->public.on_host, 0, host_size);
        status = hw_gpu_board_write(&board->public, 0, NULL, gpu_size);
    }
    if (!status) {
        *out = &board->public;
    } else if (board) {
        hw_gpu_buffer_put(&board->on_gpu);
        hw_gpu_buffer_put(&board->pinned);
        free(board);
    }
    return status;
}

static void dispose(struct hw_gpu_task *task)
{
    struct board *board = HW_CONTAINER(task, struct board, disposal);

    hw_gpu_buffer_free(board->on_gpu);
    hw_gpu_buffer_free(board->pinned);
    free(board);
}

/* Freeing waits for the kernels that still run. The pool would hand their words to another user. */
void hw_gpu_board_close(struct hw_gpu_board *board)
{
    if (!board)
        return;
    board_of(board)->disposal = (struct hw_gpu_task){dispose, board_of(board)->device};
    hw_gpu_worker_submit(&board_of(board)->disposal);
}

void hw_gpu_serve_kernels(bool on)
{
    if (on)
        hw_gpu_stream_waits();
    else
        hw_gpu_stream_goes();
}

/* ---- Doors ---- */

int hw_gpu_door_open(struct hw_gpu_board *board, uint64_t address, struct hw_gpu_door **out)
{
    struct hw_gpu_door *door = calloc(1, sizeof(*door));
    int status = door ? hw_gpu_flag_get(board_of(board)->device, &door->flag)
                      : hw_no_memory("kernels' access to a peer");

    if (status) {
        free(door);
        return status;
    }
    door->address = address;
    *out = door;
    return HAUL_OK;
}

/* A stream stores by itself, so this gets through while kernels fill every SM. */
static int store_status(struct hw_gpu_door *door, int value)
{
    struct hw_gpu_device *device = door->flag->device;
    struct hw_gpu_scope scope;
    int status = hw_gpu_enter(device, &scope);

    if (status)
        return status;
    status =
        HW_CUDA(StreamWriteValue32, device->streams[HW_GPU_STREAM_DOOR],
                door->address + sizeof(uint32_t), (uint32_t)value, CU_STREAM_WRITE_VALUE_DEFAULT);
    hw_gpu_exit(&scope);
    return status;
}

bool hw_gpu_door_shut(struct hw_gpu_door *door, int value)
{
    uint64_t *word = &door->flag->line->cargo;
    int status = door->asked ? hw_gpu_flag_poll(door->flag) : store_status(door, value);

    if (status == HAUL_PENDING)
        return false;
    if (!status && door->asked && *word == (uint64_t)(uint32_t)value << 32)
        return true;
    if (!status)
        status = start_copy(door->flag,
                            (struct hw_piece){(uintptr_t)word, door->address, sizeof(*word)});
    door->asked = true;
    /* A context in which these calls fail runs no kernel any more. */
    return status;
}

void hw_gpu_door_free(struct hw_gpu_door *door)
{
    if (door)
        hw_gpu_flag_put(door->flag);
    free(door);
}

bool hw_gpu_has_atomics(int device, const uint8_t uuid[16])
{
    struct hw_gpu_device *ours;
    CUdevice owner;
    CUuuid seen;
    int native = 0;

    if (hw_gpu_device(device, &ours))
        return false;
    for (int ordinal = 0; !hw_cuda.DeviceGet(&owner, ordinal); ordinal++)
        if (!hw_cuda.DeviceGetUuid(&seen, owner) && !memcmp(seen.bytes, uuid, sizeof(seen.bytes)))
            return !hw_cuda.DeviceGetP2PAttribute(&native,
                                                  CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED,
                                                  ours->handle, owner) &&
                   native;
    return hw_nvml_has_atomics(ours, uuid);
}
