/* Computes a prompt's KV cache, and writes it into the pages that kv_decode asks for. */
#include "kv.h"

static struct cache *cache;
static uint32_t pages[PROMPT_PAGES];

static haul_peer_t meet(haul_agent_t agent, const char *how, const char *where)
{
    haul_peer_t decode;

    if (strcmp(how, "--connect") == 0) {
        OK(haul->peer_connect(agent, where, TIMEOUT_US, &decode));
        return decode;
    }
    write_blob(agent, where, "prefill");
    return load_blob(agent, where, "decode");
}

static struct request take_request(haul_agent_t agent)
{
    const struct haul_event *event = expect_event(agent, HAUL_EVENT_NOTIFICATION);
    struct request request;

    if (event->message_length != sizeof(request))
        errx(1, "%s sent something that is no request", event->peer_name);
    memcpy(&request, event->message, sizeof(request));
    haul->event_free(event);
    return request;
}

static void compute_layer(uint32_t layer)
{
    for (uint32_t page = 0; page < PROMPT_PAGES; page++)
        for (uint32_t word = 0; word < PAGE_WORDS; word++)
            cache->layers[layer][pages[page]][word] = kv_word(layer, page, word);
}

/* Starts one paged write for `count` layers, however many pages they have. */
static haul_xfer_t post_layers(haul_peer_t decode, const struct request *request, uint32_t first,
                               uint32_t count, const struct haul_post_params *post)
{
    const uint64_t page_bytes = sizeof(cache->layers[0][0]), remote = peer_address(decode, "kv");
    uint64_t here[LAYERS], there[LAYERS];
    const struct haul_xfer_params params = {
        .size = sizeof(params),
        .op = HAUL_WRITE,
        .layer_count = count,
        .block_length = page_bytes,
        .local = {here, pages, PROMPT_PAGES, page_bytes},
        .remote = {there, request->pages, PROMPT_PAGES, page_bytes}};
    haul_xfer_t xfer;

    for (uint32_t i = 0; i < count; i++) {
        here[i] = (uintptr_t)cache->layers[first + i];
        there[i] = remote + (first + i) * sizeof(cache->layers[0]);
    }
    OK(haul->xfer_prepare(decode, &params, &xfer));
    if (haul->xfer_post(xfer, post) < 0)
        errx(1, "cannot post: %s", haul->last_error());
    return xfer;
}

static void finish(haul_xfer_t xfer)
{
    struct haul_xfer_info info = {.size = sizeof(info)};
    static int finished;

    OK(haul->xfer_wait(xfer, TIMEOUT_US));
    OK(haul->xfer_info(xfer, &info));
    OK(haul->xfer_release(xfer));
    if (!finished++)
        printf("prefill: writing by %s\n", info.path);
}

/* The notification arrives after the last byte. */
static void send_whole(haul_peer_t decode, const struct request *request)
{
    const struct haul_post_params post = {
        .size = sizeof(post), .flags = HAUL_POST_NOTIFY, .message = "kv", .message_length = 2};

    for (uint32_t layer = 0; layer < LAYERS; layer++)
        compute_layer(layer);
    finish(post_layers(decode, request, 0, LAYERS, &post));
}

/* Each layer moves while the next is computed. With the fence, a count of n means the first n. */
static void send_by_layer(haul_peer_t decode, const struct request *request)
{
    const struct haul_post_params post = {.size = sizeof(post),
                                          .flags = HAUL_POST_SIGNAL_ADD | HAUL_POST_FENCE,
                                          .signal_address = request->counter,
                                          .signal_value = 1};
    haul_xfer_t xfers[LAYERS];

    for (uint32_t layer = 0; layer < LAYERS; layer++) {
        compute_layer(layer);
        xfers[layer] = post_layers(decode, request, layer, 1, &post);
    }
    for (uint32_t layer = 0; layer < LAYERS; layer++)
        finish(xfers[layer]);
}

int main(int argc, char **argv)
{
    const struct haul_agent_params params = {
        .size = sizeof(params), .flags = HAUL_AGENT_PEER_EVENTS, .name = "prefill"};
    haul_agent_t agent;

    if (argc != 3 || (strcmp(argv[1], "--blobs") != 0 && strcmp(argv[1], "--connect") != 0))
        errx(2, "usage: kv_prefill --blobs FOLDER | --connect HOST:PORT");
    stay_on_loopback();
    load_haulway();
    OK(haul->agent_create(&params, &agent));
    cache = new_region(agent, "kv", sizeof(*cache));
    choose_pages(pages, 37);

    haul_peer_t decode = meet(agent, argv[1], argv[2]);
    struct request request = take_request(agent);

    if (request.counter)
        send_by_layer(decode, &request);
    else
        send_whole(decode, &request);
    OK(haul->notify(decode, "bye", 3));
    OK(haul->agent_destroy(agent));
    free(cache);
    return 0;
}
