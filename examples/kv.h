/* What kv_prefill and kv_decode agree on: the cache's shape, the request, and how to meet. */
#ifndef EXAMPLE_KV_H
#define EXAMPLE_KV_H

#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "common.h"

#define LAYERS 32
#define POOL_PAGES 128  /* in each layer */
#define PROMPT_PAGES 64 /* that the prompt takes, the same ones in each layer */
#define PAGE_WORDS 2048

struct cache {
    uint32_t layers[LAYERS][POOL_PAGES][PAGE_WORDS];
};

/* Decode sends this as a notification. */
struct request {
    uint64_t counter;             /* the address at which to count finished layers, or 0 */
    uint32_t pages[PROMPT_PAGES]; /* where decode wants each page of the prompt */
};

/* Stands for what the model computes. It is never 0, as unused pages are. */
static inline uint32_t kv_word(uint32_t layer, uint32_t page, uint32_t word)
{
    return (layer * PROMPT_PAGES + page) * PAGE_WORDS + word + 1;
}

/* Scatters the prompt as an allocator would. An odd `step` never repeats a page. */
static inline void choose_pages(uint32_t pages[PROMPT_PAGES], uint32_t step)
{
    for (uint32_t i = 0; i < PROMPT_PAGES; i++)
        pages[i] = (i + 1) * step % POOL_PAGES;
}

/* The next event of this type. The peer's loss, or its transfer's failure, ends the program. */
static inline const struct haul_event *expect_event(haul_agent_t agent, uint32_t type)
{
    for (;;) {
        const struct haul_event *event;

        OK(haul->event_next(agent, TIMEOUT_US, &event));
        if (event->type == type)
            return event;
        if (event->status < 0)
            errx(1, "%s failed: %s", event->peer_name, event->reason);
        haul->event_free(event);
    }
}

/* A blob is a secret, and must appear whole: hence the mode, and the rename. */
static inline void write_blob(haul_agent_t agent, const char *folder, const char *name)
{
    char blob[65536], draft[PATH_MAX], path[PATH_MAX];
    size_t length = sizeof(blob);

    OK(haul->blob_export(agent, NULL, blob, &length));
    snprintf(draft, sizeof(draft), "%s/%s.XXXXXX", folder, name);
    snprintf(path, sizeof(path), "%s/%s.blob", folder, name);
    int fd = mkstemp(draft);

    if (fd < 0 || write(fd, blob, length) != (ssize_t)length || close(fd) || rename(draft, path))
        err(1, "cannot write %s", path);
}

/* Waits for the other program's blob, and takes it away. */
static inline haul_peer_t load_blob(haul_agent_t agent, const char *folder, const char *name)
{
    char blob[65536], path[PATH_MAX];
    haul_peer_t peer;
    int fd;

    snprintf(path, sizeof(path), "%s/%s.blob", folder, name);
    for (int tries = 0; (fd = open(path, O_RDONLY)) < 0 && tries < TIMEOUT_SECONDS * 100; tries++)
        usleep(10000);
    ssize_t length = fd < 0 ? -1 : read(fd, blob, sizeof(blob));

    if (length < 0 || close(fd) || unlink(path))
        err(1, "cannot take %s", path);
    OK(haul->peer_load(agent, blob, length, &peer));
    return peer;
}

#endif
