/* Hands out flags from pages of pinned memory, and raises, lowers and polls them. */
#include "plugin/gpu/sync/flag.h"

#include <stdlib.h>

#include "plugin/base/util.h"
#include "plugin/gpu/gpu.h"
#include "plugin/gpu/memory/buffer.h"

#define PAGE_FLAGS 256
/* A failed stream raises no flag, so the driver is asked about one that is this late. */
#define CHECK_INTERVAL (20 * HW_MS)
/*
 * While a stream waits for us, the host may be stuck in the driver, and our question would be too.
 * So we ask less often.
 */
#define CHECK_INTERVAL_WHILE_HELD HW_SECOND

struct hw_gpu_flag_page {
    struct hw_gpu_buffer *lines;
    struct hw_gpu_flag flags[PAGE_FLAGS];
    SLIST_ENTRY(hw_gpu_flag_page) in_list;
};

static bool is_up(const struct hw_gpu_flag *flag)
{
    return atomic_load_explicit(&flag->line->word, memory_order_acquire) == flag->goal;
}

static int add_page(struct hw_gpu_device *device)
{
    struct hw_gpu_flag_page *page = calloc(1, sizeof(*page));

    if (!page)
        return hw_no_memory("GPU flags");

    int status = hw_gpu_buffer_fit(device, HW_GPU_PINNED, PAGE_FLAGS * HW_CACHE_LINE, &page->lines);

    if (status) {
        free(page);
        return status;
    }
    pthread_mutex_lock(&device->lock);
    const struct hw_gpu_flag_page *last = SLIST_FIRST(&device->flag_pages);
    uint32_t number = last ? last->flags[0].number + PAGE_FLAGS : 0;

    SLIST_INSERT_HEAD(&device->flag_pages, page, in_list);
    for (size_t i = 0; i < PAGE_FLAGS; i++) {
        struct hw_gpu_flag *flag = &page->flags[i];

        flag->device = device;
        flag->number = number++;
        flag->line = hw_pointer(page->lines->address + i * HW_CACHE_LINE);
        atomic_init(&flag->line->word, 0);
        SLIST_INSERT_HEAD(&device->idle_flags, flag, in_list);
    }
    pthread_mutex_unlock(&device->lock);
    return HAUL_OK;
}

/* Skips the flags that a stream has yet to raise. */
static struct hw_gpu_flag *take_idle(struct hw_gpu_device *device)
{
    struct hw_gpu_flag *flag;

    pthread_mutex_lock(&device->lock);
    SLIST_FOREACH(flag, &device->idle_flags, in_list)
        if (is_up(flag))
            break;
    if (flag)
        SLIST_REMOVE(&device->idle_flags, flag, hw_gpu_flag, in_list);
    pthread_mutex_unlock(&device->lock);
    return flag;
}

int hw_gpu_flag_get(struct hw_gpu_device *device, struct hw_gpu_flag **flag)
{
    int status = HAUL_OK;

    while (!status && !(*flag = take_idle(device)))
        status = add_page(device);
    return status;
}

void hw_gpu_flag_put(struct hw_gpu_flag *flag)
{
    if (!flag)
        return;
    pthread_mutex_lock(&flag->device->lock);
    SLIST_INSERT_HEAD(&flag->device->idle_flags, flag, in_list);
    pthread_mutex_unlock(&flag->device->lock);
}

struct hw_gpu_flag *hw_gpu_flag_at(struct hw_gpu_device *device, uint32_t number)
{
    struct hw_gpu_flag_page *page;

    pthread_mutex_lock(&device->lock);
    SLIST_FOREACH(page, &device->flag_pages, in_list)
        if (number - page->flags[0].number < PAGE_FLAGS)
            break;
    pthread_mutex_unlock(&device->lock);
    return page ? &page->flags[number % PAGE_FLAGS] : NULL;
}

void hw_gpu_flags_poison(struct hw_gpu_device *device, CUstream stream, int64_t since)
{
    struct hw_gpu_flag *flag;

    pthread_mutex_lock(&device->lock);
    SLIST_FOREACH(flag, &device->idle_flags, in_list)
        if (!is_up(flag) && flag->stream == stream && flag->checked >= since)
            flag->poisoned = (uint64_t)flag->goal + 1;
    pthread_mutex_unlock(&device->lock);
}

void hw_gpu_flags_free(struct hw_gpu_device *device)
{
    struct hw_gpu_flag_page *next;

    for (struct hw_gpu_flag_page *page = SLIST_FIRST(&device->flag_pages); page; page = next) {
        next = SLIST_NEXT(page, in_list);
        hw_gpu_buffer_free(page->lines);
        free(page);
    }
}

int hw_gpu_flag_record(struct hw_gpu_flag *flag, CUstream stream)
{
    int status = HW_CUDA(StreamWriteValue32, stream, (uintptr_t)&flag->line->word, flag->goal + 1,
                         CU_STREAM_WRITE_VALUE_DEFAULT);

    if (status)
        return status;
    flag->goal++;
    flag->stream = stream;
    flag->checked = hw_now();
    return HAUL_OK;
}

static int look(struct hw_gpu_flag *flag)
{
    if (is_up(flag))
        return HAUL_OK;

    int64_t now = hw_now();

    if (now - flag->checked <
        (hw_gpu_any_stream_waits() ? CHECK_INTERVAL_WHILE_HELD : CHECK_INTERVAL))
        return HAUL_PENDING;
    flag->checked = now;

    int status = hw_gpu_stream_check(flag->device, flag->stream);

    return status ? status : HAUL_PENDING;
}

int hw_gpu_flag_poll(struct hw_gpu_flag *flag)
{
    int status = look(flag);

    if (status != HAUL_PENDING && flag->is_work) {
        flag->is_work = false;
        flag->device->finished++;
        flag->device->unfinished--;
    }
    return status;
}

int hw_gpu_flag_wait(struct hw_gpu_flag *flag)
{
    int64_t since = hw_now();
    int status;

    while ((status = hw_gpu_flag_poll(flag)) == HAUL_PENDING) {
        struct timespec interval = {.tv_nsec = hw_gpu_poll_interval(since)};

        if (interval.tv_nsec)
            nanosleep(&interval, NULL);
        else
            hw_cpu_relax();
    }
    return status;
}

int hw_gpu_flag_block(struct hw_gpu_flag *flag, CUstream stream)
{
    int status = HW_CUDA(StreamWaitValue32, stream, (uintptr_t)&flag->line->word, flag->goal + 1,
                         CU_STREAM_WAIT_VALUE_GEQ);

    if (!status)
        flag->goal++;
    return status;
}

void hw_gpu_flag_raise(struct hw_gpu_flag *flag)
{
    atomic_store(&flag->line->word, flag->goal);
}
