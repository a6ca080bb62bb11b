/* One agent writes into another's memory and tells it so. They are usually two processes. */
#include <dlfcn.h>
#include <err.h>
#include <haulway.h>
#include <stdio.h>

#define OK(call) ((call) < 0 ? errx(1, "%s", haul->last_error()) : (void)0)

int main(void)
{
    static char text[] = "hello, Haulway", inbox[sizeof(text)], blob[65536];
    size_t blob_length = sizeof(blob);
    haul_agent_t sender, receiver;
    haul_region_t region;
    haul_peer_t peer;
    haul_xfer_t xfer;
    const struct haul_event *event;

    void *library = dlopen(HAUL_LIBRARY, RTLD_NOW);
    if (!library)
        errx(1, "%s", dlerror());
    haul_get_api_fn get_api = (haul_get_api_fn)dlsym(library, "haul_get_api");
    const struct haul_api *haul = get_api(HAUL_ABI_VERSION);

    struct haul_option options[] = {{"engine", "local"}, {"bind", "127.0.0.1"}};
    struct haul_agent_params agent = {sizeof(agent), .options = options, .option_count = 2};
    struct haul_region_params from = {sizeof(from), .address = text, .length = sizeof(text)};
    struct haul_region_params to = {sizeof(to), .address = inbox, .length = sizeof(inbox)};
    struct haul_block block = {(uintptr_t)text, (uintptr_t)inbox, sizeof(text)};
    struct haul_xfer_params work = {sizeof(work), .op = HAUL_WRITE, .blocks = &block,
                                    .block_count = 1};
    struct haul_post_params post = {sizeof(post), HAUL_POST_NOTIFY, "done", 4};

    OK(haul->agent_create(&agent, &receiver));
    OK(haul->region_register(receiver, &to, &region));
    OK(haul->blob_export(receiver, NULL, blob, &blob_length));

    OK(haul->agent_create(&agent, &sender));
    OK(haul->region_register(sender, &from, &region));
    OK(haul->peer_load(sender, blob, blob_length, &peer));
    OK(haul->xfer_prepare(peer, &work, &xfer));
    OK(haul->xfer_post(xfer, &post));
    OK(haul->xfer_wait(xfer, HAUL_FOREVER));

    OK(haul->event_next(receiver, HAUL_FOREVER, &event));
    printf("%s: %s\n", (const char *)event->message, inbox);
    haul->event_free(event);
    OK(haul->agent_destroy(sender));
    OK(haul->agent_destroy(receiver));
    return 0;
}
