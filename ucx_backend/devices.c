/*
 * Chooses the devices that UCX gets for one peer. It picks among interfaces without knowing the
 * routes, so beside the RDMA ports it gets one at most: where allowed, the one that the link runs
 * over.
 */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "plugin/base/nics.h"
#include "plugin/base/text.h"
#include "ucx_backend/ucx.h"

static bool is_loopback(const char *bind)
{
    return !strncmp(bind, "127.", 4) || !strcmp(bind, "::1") || !strncmp(bind, "[::1]", 5) ||
           !strcasecmp(bind, "localhost") || !strncasecmp(bind, "localhost:", 10);
}

static void add_name(struct ucx_devices *out, const char *name, unsigned port)
{
    hw_text_append(out->list, sizeof(out->list), "%s%s%s%.0u", out->list[0] ? "," : "", name,
                   port ? ":" : "", port);
}

static void add(struct ucx_devices *out, const struct hw_nic *nic)
{
    add_name(out, nic->name, nic->port);
    if (nic->address && !nic->loopback)
        out->address = nt_address_of_socket(nic->address);
}

/* A site's variable may name a device of a kind that only UCX knows. RDMA devices have ports. */
static void add_unknown(struct ucx_devices *out, const struct hw_nics *nics, const char *list,
                        bool tcp)
{
    struct hw_device_term term = {0};

    while (hw_devices_next(&list, &term) && !term.excludes) {
        bool known = false;

        for (size_t i = 0; i < nics->count && !known; i++)
            known = hw_devices_match(&term, nics->devices, nics->count, i);
        if (!known && (tcp || strchr(term.text, ':')))
            add_name(out, term.text, 0);
    }
}

/*
 * Adds the RDMA ports and one interface, preferably `proved`, which the link runs over. A link over
 * loopback may be a tunnel's and says nothing about the route, so then loopback is added as well.
 */
static void add_chosen(struct ucx_devices *out, const struct hw_nics *nics,
                       const struct hw_nic *proved, bool tcp)
{
    const struct hw_nic *best = NULL;
    const struct hw_nic *loopback = NULL;

    for (size_t i = 0; i < nics->chosen_count; i++) {
        const struct hw_nic *nic = &nics->items[nics->chosen[i]];

        if (!nic->running || !(nic->port || (tcp && nic->address)))
            continue;
        if (nic->port)
            add(out, nic);
        else if (nic->loopback)
            loopback = nic;
        else if (!best || nic == proved)
            best = nic;
    }
    if (best)
        add(out, best);
    if (loopback && (!best || !proved || proved->loopback))
        add(out, loopback);
}

int hw_ucx_devices_choose(const struct hw_options *options, const struct nt_address *own, bool tcp,
                          struct ucx_devices *out)
{
    const char *option = hw_option_text(options, "devices");
    const char *variable = getenv("UCX_NET_DEVICES");
    const char *fallback = is_loopback(hw_option_text(options, "bind")) ? "lo" : "";
    union nt_sockaddr socket;
    struct hw_nics nics;
    int status = hw_nics_read(&nics);

    if (status)
        return status;
    *out = (struct ucx_devices){0};
    hw_nics_select(&nics, option);
    /* An option that matches nothing has had its warning, and counts as unset. */
    if (!*option || (!nics.chosen_count && hw_devices_named(option))) {
        hw_nics_select(&nics, variable && *variable ? variable : fallback);
        add_unknown(out, &nics, variable ? variable : "", tcp);
    }
    if (own)
        nt_address_to_socket(own, &socket);
    add_chosen(out, &nics, own ? hw_nics_owner(&nics, &socket.any) : NULL, tcp);
    hw_nics_free(&nics);
    if (!tcp && !out->list[0])
        return hw_fail(HAUL_ENOPATH, "it has no RDMA port that is up, and takes TCP only with "
                                     "engine=ucx at both ends");
    return HAUL_OK;
}
