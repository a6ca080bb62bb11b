/* haulway-info: what the library finds on this machine or in a blob, and tests of machines. */
#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "config.h"
#include "tools/info/agents.h"
#include "tools/info/budget.h"
#include "tools/info/host.h"
#include "tools/info/peer.h"
#include "tools/info/server.h"

double test_seconds = DEFAULT_SECONDS;

static bool local;
static const char *seconds;
static const char *blob_file;
static const char *serve_address;
static const char *peer_address;
static struct printer printer;

static void print_usage(void)
{
    puts(
        "Usage: haulway-info [--json] [--option KEY=VALUE]...\n"
        "       haulway-info [--json] --blob FILE\n"
        "       haulway-info [--json] [--option KEY=VALUE]... [--seconds N] --local\n"
        "       haulway-info [--json] [--option KEY=VALUE]... [--seconds N] --peer HOST:PORT\n"
        "       haulway-info [--option KEY=VALUE]... --serve HOST:PORT\n"
        "Shows Haulway's options, engines, NICs, GPUs and NUMA nodes, and for each path that is\n"
        "unavailable the reason and the remedy. Or tests machines, and exits with 0 if they pass.\n"
        "\n"
        "  --option KEY=VALUE  set an option, as HAULWAY_<KEY> does; repeatable\n"
        "  --blob FILE         decode a metadata blob, without its token; - reads stdin\n"
        "  --local             test this machine: every pair of GPUs, and host memory\n"
        "  --serve HOST:PORT   wait for one test from another machine; :PORT for all interfaces\n"
        "  --peer HOST:PORT    test both machines, and each engine, rail and GPU between them.\n"
        "                      Beyond loopback both need the same HAULWAY_KEY\n"
        "  --seconds N         the time within which a test ends; 55 by default\n"
        "  --json              a JSON array of objects with section, item, key and value\n"
        "  --help, --version\n"
        "\n"
        "To test two machines, a and b, while they are idle:\n"
        "  b$ HAULWAY_KEY=secret haulway-info --serve :7000\n"
        "  a$ HAULWAY_KEY=secret haulway-info --peer b:7000\n"
        "The server needs more ports: one, and one for each GPU and NIC. Behind a firewall, give "
        "it\n"
        "a range such as HAULWAY_BIND=:7001-7099, and open that too.\n"
        "\n"
        "Each row is a check of bytes, ordering, revocation and speed. It has passed or failed, "
        "was\n"
        "not reached in time, or was skipped since the hardware is absent or left out. The row "
        "auto\n"
        "is what a program gets. To leave hardware out, set one of these on its machine:\n"
        "  HAULWAY_DEVICES=^mlx5_3   all NICs but that one; eth0,eth1 takes and tests those two\n"
        "  HAULWAY_ENGINE=local,tcp  no RDMA\n"
        "  CUDA_VISIBLE_DEVICES=     no GPU\n"
        "\n"
        "Exit status: 0 if all is well, 1 if a check failed or was not reached, 2 for a bad flag.");
}

static void parse_seconds(const char *text)
{
    char *end;

    test_seconds = strtod(text, &end);
    if (!(test_seconds >= MIN_SECONDS && test_seconds <= MAX_SECONDS) || end[*end == 's'])
        refuse("--seconds wants a number from %d to %d, not '%s'", MIN_SECONDS, MAX_SECONDS, text);
}

static void check_flags(int argc, char **argv)
{
    /* After "--option key= SECRET", the stray word is the secret. */
    if (optind < argc && option_count())
        refuse("unexpected argument; an option is one word, as in --option engine=tcp");
    if (optind < argc)
        refuse("unexpected argument '%s'; a blob is given with --blob", argv[optind]);
    if (blob_file && (serve_address || peer_address || local))
        refuse("--blob contacts nobody, so it takes no --serve, --peer or --local");
    if (blob_file && option_count())
        refuse("--option has no effect on --blob");
    if (local && (serve_address || peer_address))
        refuse("--local tests one machine; --peer does that too, for both");
    if (seconds)
        parse_seconds(seconds);
    if (seconds && !local && !peer_address)
        refuse("--seconds goes with --local or --peer; a server takes its client's");
}

static void parse_flags(int argc, char **argv)
{
    enum {
        FLAG_OPTION = 256,
        FLAG_BLOB,
        FLAG_SERVE,
        FLAG_PEER,
        FLAG_LOCAL,
        FLAG_SECONDS,
        FLAG_JSON,
        FLAG_HELP,
        FLAG_VERSION
    };
    static const struct option table[] = {{"option", required_argument, NULL, FLAG_OPTION},
                                          {"blob", required_argument, NULL, FLAG_BLOB},
                                          {"serve", required_argument, NULL, FLAG_SERVE},
                                          {"peer", required_argument, NULL, FLAG_PEER},
                                          {"local", no_argument, NULL, FLAG_LOCAL},
                                          {"seconds", required_argument, NULL, FLAG_SECONDS},
                                          {"json", no_argument, NULL, FLAG_JSON},
                                          {"help", no_argument, NULL, FLAG_HELP},
                                          {"version", no_argument, NULL, FLAG_VERSION},
                                          {0}};

    for (int flag; (flag = getopt_long(argc, argv, ":", table, NULL)) != -1;) {
        switch (flag) {
        case FLAG_OPTION:
            option_add(optarg);
            break;
        case FLAG_BLOB:
            if (blob_file)
                refuse("--blob takes one file");
            blob_file = optarg;
            break;
        case FLAG_SERVE:
        case FLAG_PEER:
            if (serve_address || peer_address)
                refuse("give one --serve to one end, and one --peer to the other");
            *(flag == FLAG_SERVE ? &serve_address : &peer_address) = optarg;
            break;
        case FLAG_LOCAL:
            local = true;
            break;
        case FLAG_SECONDS:
            seconds = optarg;
            break;
        case FLAG_JSON:
            printer.json = true;
            break;
        case FLAG_HELP:
            print_usage();
            exit(EXIT_SUCCESS);
        case FLAG_VERSION:
            puts("haulway-info " PACKAGE_VERSION);
            exit(EXIT_SUCCESS);
        default:
            refuse_flag(flag, argv);
        }
    }
    check_flags(argc, argv);
}

static char *read_blob(const char *name, size_t *length)
{
    FILE *file = strcmp(name, "-") == 0 ? stdin : fopen(name, "rbe");
    char *blob = NULL;

    if (!file)
        die("cannot open %s: %s", name, strerror(errno));
    *length = 0;
    for (size_t room = 1 << 16; !feof(file); room *= 2) {
        room = room > HAUL_MAX_BLOB ? HAUL_MAX_BLOB + 1 : room;
        blob = reallocate(blob, room, 1);
        *length += fread(blob + *length, 1, room - *length, file);
        if (ferror(file))
            die("cannot read %s: %s", name, strerror(errno));
        if (*length > HAUL_MAX_BLOB)
            die("%s is larger than any blob", name);
    }
    fclose(file);
    return blob;
}

static void show_blob(void)
{
    size_t length;
    char *blob = read_blob(blob_file, &length);

    must(haul->blob_describe(blob, length, print_fact, &printer), "decode the blob");
    print_end(&printer);
    free(blob);
}

static void show_machine(const char *library)
{
    haul_agent_t agent;

    must(agent_open(NULL, 0, 0, &agent), "create an agent with these options");
    print_fact("library", "", "release", haul->release, &printer);
    print_fact("library", "", "file", library, &printer);
    must(haul->describe(agent, print_fact, &printer), "describe the machine");
    print_end(&printer);
    agent_close(agent);
}

/* With --json, the output is JSON however the program ends. */
static void print_error(const char *message)
{
    char *plain = plain_text(message);

    last_words = NULL;
    fprintf(stderr, "%s: %s\n", program_invocation_short_name, plain ?: "out of memory");
    free(plain);
    printer.json = true;
    print_fact("error", "", "reason", message, &printer);
    print_end(&printer);
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        if (same(argv[i], "--json"))
            last_words = print_error;
    parse_flags(argc, argv);

    const char *library = load_library();

    if (peer_address)
        return test_peer(peer_address, &printer) ? EXIT_SUCCESS : EXIT_FAILURE;
    if (local)
        return test_host(&printer) ? EXIT_SUCCESS : EXIT_FAILURE;
    if (serve_address)
        serve(serve_address);
    else if (blob_file)
        show_blob();
    else
        show_machine(library);
    return EXIT_SUCCESS;
}
