/* Asks kv_prefill for a prompt's KV cache, and verifies every page of its own pool. */
#include <stdbool.h>

#include "kv.h"

static struct cache *cache;
static struct request request;

static haul_agent_t create_agent(const char *listen)
{
    const struct haul_option option = {"listen", listen};
    const struct haul_agent_params params = {.size = sizeof(params),
                                             .flags =
                                                 HAUL_AGENT_PEER_EVENTS | HAUL_AGENT_FAILURE_EVENTS,
                                             .name = "decode",
                                             .options = &option,
                                             .option_count = listen ? 1 : 0};
    haul_agent_t agent;

    OK(haul->agent_create(&params, &agent));
    return agent;
}

/* Prefill connects and looks up "kv". Decode never loads it, but can notify it. */
static haul_peer_t await_visitor(haul_agent_t agent)
{
    struct haul_agent_info info = {.size = sizeof(info)};

    OK(haul->agent_info(agent, &info));
    printf("decode: listening on port %u\n", info.listen_port);
    fflush(stdout);

    const struct haul_event *event = expect_event(agent, HAUL_EVENT_PEER_ARRIVED);
    haul_peer_t visitor = event->peer;

    haul->event_free(event);
    return visitor;
}

static haul_peer_t swap_blobs(haul_agent_t agent, const char *folder)
{
    write_blob(agent, folder, "decode");
    return load_blob(agent, folder, "prefill");
}

static void verify_layer(uint32_t layer)
{
    for (uint32_t slot = 0; slot < POOL_PAGES; slot++) {
        uint32_t page = 0;

        while (page < PROMPT_PAGES && request.pages[page] != slot)
            page++;
        for (uint32_t word = 0; word < PAGE_WORDS; word++)
            if (cache->layers[layer][slot][word] !=
                (page < PROMPT_PAGES ? kv_word(layer, page, word) : 0))
                errx(1, "layer %u, page %u, word %u is wrong", layer, slot, word);
    }
}

int main(int argc, char **argv)
{
    bool stream = argc == 4 && strcmp(argv[3], "--stream") == 0;
    bool listen = argc > 1 && strcmp(argv[1], "--listen") == 0;

    if (argc != 3 + stream || (!listen && strcmp(argv[1], "--blobs") != 0))
        errx(2, "usage: kv_decode (--blobs FOLDER | --listen HOST:PORT) [--stream]");
    stay_on_loopback();
    load_haulway();

    haul_agent_t agent = create_agent(listen ? argv[2] : NULL);
    uint64_t *layers_done = new_region(agent, "layers", sizeof(*layers_done));

    cache = new_region(agent, "kv", sizeof(*cache));

    haul_peer_t prefill = listen ? await_visitor(agent) : swap_blobs(agent, argv[2]);

    choose_pages(request.pages, 53);
    request.counter = stream ? (uintptr_t)layers_done : 0;
    OK(haul->notify(prefill, &request, sizeof(request)));

    if (!stream)
        haul->event_free(expect_event(agent, HAUL_EVENT_NOTIFICATION));
    for (uint32_t layer = 0; layer < LAYERS; layer++) {
        if (stream)
            OK(haul->counter_wait(agent, layers_done, layer + 1, TIMEOUT_US));
        verify_layer(layer);
    }
    printf("decode: verified %d layers of %d pages, %s\n", LAYERS, PROMPT_PAGES,
           stream ? "each as it arrived" : "after one notification");

    /* Leaving before prefill's "bye" could fail a transfer that it has not yet seen finish. */
    haul->event_free(expect_event(agent, HAUL_EVENT_NOTIFICATION));
    OK(haul->agent_destroy(agent));
    free(cache);
    free(layers_done);
    return 0;
}
