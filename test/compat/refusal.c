/*
 * Agents of two protocol versions refuse each other's blobs and calls, at once, and name both
 * versions. The arguments are the paths of the two libraries.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <haulway.h>

/* Far below the option timeout. A call that waits for it ends with HAUL_ETIMEDOUT. */
#define TIMEOUT_US 3000000

struct end {
    const char *path;
    const struct haul_api *haul;
    haul_agent_t agent;
    char address[64];
};

static void open_end(struct end *end)
{
    static const struct haul_option listen = {"listen", "127.0.0.1:0"};
    const struct haul_agent_params params = {sizeof(params), .options = &listen, .option_count = 1};
    struct haul_agent_info info = {sizeof(info)};
    void *library = dlopen(end->path, RTLD_NOW | RTLD_LOCAL);
    haul_get_api_fn get_api = library ? (haul_get_api_fn)dlsym(library, "haul_get_api") : NULL;

    end->haul = get_api ? get_api(HAUL_ABI_VERSION) : NULL;
    if (!end->haul || end->haul->agent_create(&params, &end->agent) ||
        end->haul->agent_info(end->agent, &info)) {
        printf("no agent of %s: %s\n", end->path, end->haul ? end->haul->last_error() : dlerror());
        exit(1);
    }
    snprintf(end->address, sizeof(end->address), "127.0.0.1:%u", info.listen_port);
}

static int is_refusal(const struct end *caller, const char *call, int status)
{
    const char *message = caller->haul->last_error();
    const char *versions = strstr(message, "version") ?: strstr(message, "protocol");
    int clear =
        status == HAUL_EVERSION && versions && strchr(versions, '1') && strchr(versions, '2');

    printf("%s %s() of %s: %s: %s\n", clear ? "ok" : "FAIL", call, caller->path,
           caller->haul->status_name(status), message);
    return clear;
}

static int refuses(const struct end *caller, const struct end *other)
{
    char blob[4096];
    size_t length = sizeof(blob);
    haul_peer_t peer;

    if (other->haul->blob_export(other->agent, NULL, blob, &length)) {
        printf("no blob of %s: %s\n", other->path, other->haul->last_error());
        return 0;
    }
    return is_refusal(caller, "peer_load",
                      caller->haul->peer_load(caller->agent, blob, length, &peer)) &&
           is_refusal(caller, "peer_connect",
                      caller->haul->peer_connect(caller->agent, other->address, TIMEOUT_US, &peer));
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: refusal OLD_LIBRARY NEW_LIBRARY\n", stderr);
        return 2;
    }

    struct end old = {argv[1]};
    struct end new = {argv[2]};

    open_end(&old);
    open_end(&new);

    int clear = refuses(&old, &new) + refuses(&new, &old);

    return clear != 2 || old.haul->agent_destroy(old.agent) || new.haul->agent_destroy(new.agent);
}
