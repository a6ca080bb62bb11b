/* Prints the results as a table or as JSON lines, and the progress line. */
#include "bench/tool/report.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

static struct {
    char shape[48];
    double start, last;
    bool on_screen;
} running;

void progress_start(struct shape shape)
{
    snprintf(running.shape, sizeof(running.shape), "%" PRIu64 "x%" PRIu64, shape.blocks,
             shape.bytes);
    running.start = running.last = now();
}

void report_progress(const char *stage)
{
    bool terminal = isatty(STDERR_FILENO);

    if (flags.json || now() - running.last < (terminal ? 0.5 : 5))
        return;
    running.last = now();
    running.on_screen = terminal;
    fprintf(stderr, terminal ? "\r\033[K%s: %s, %.0f s" : "%s: %s, %.0f s\n", running.shape, stage,
            running.last - running.start);
}

static void print_text_field(const char *name, const char *text)
{
    printf(", \"%s\": ", name);
    if (text)
        json_string(stdout, text);
    else
        fputs("null", stdout);
}

static void print_json(const struct result *result)
{
    printf("{\"shape\": \"%s\"", running.shape);
    print_text_field("mode", mode_names[flags.mode]);
    if (result->growth_case)
        print_text_field("case", result->growth_case);
    if (flags.mode != MODE_NOTIFY_RATE) {
        print_text_field("op", flags.op == HAUL_READ ? "read" : "write");
        print_text_field("memory", memory_names[flags.memory]);
        print_text_field("peer_memory", memory_names[flags.peer_memory]);
        printf(", \"paged\": %s", flags.paged ? "true" : "false");
    }
    print_text_field("path", result->path);
    print_text_field("why", result->why);
    print_text_field("limit", result->baseline);
    for (size_t i = 0; i < result->figure_count; i++) {
        const struct figure *figure = &result->figures[i];

        if (isfinite(figure->value))
            printf(", \"%s\": %.*g", figure->name, figure->decimals ? 6 : 15, figure->value);
        else
            print_text_field(figure->name, NULL);
    }
    printf(", \"bad_bytes\": %" PRIu64 "}\n", result->bad_bytes);
}

static int width_of(const struct figure *figure)
{
    int length = (int)strlen(figure->name);

    return length > 9 ? length : 9;
}

static void print_heading(const struct result *result)
{
    printf("%-14s %-16s", result->growth_case ? "case" : "shape", "path");
    for (size_t i = 0; i < result->figure_count; i++)
        if (result->figures[i].shown == EVERYWHERE)
            printf(" %*s", width_of(&result->figures[i]), result->figures[i].name);
    printf(" bad_bytes%s\n", result->baseline ? " limit" : "");
}

static void print_row(const struct result *result)
{
    printf("%-14s %-16s", result->growth_case ? result->growth_case : running.shape,
           *result->path ? result->path : "-");
    for (size_t i = 0; i < result->figure_count; i++) {
        const struct figure *figure = &result->figures[i];

        if (figure->shown != EVERYWHERE)
            continue;
        if (isfinite(figure->value))
            printf(" %*.*f", width_of(figure), figure->decimals, figure->value);
        else
            printf(" %*s", width_of(figure), "-");
    }
    printf(" %9" PRIu64 "%s%s\n", result->bad_bytes, result->baseline ? " " : "",
           result->baseline ? result->baseline : "");
}

static void print_table(const struct result *result)
{
    static char last_why[sizeof(((struct haul_xfer_info *)0)->why)];
    static bool headed;

    if (!headed)
        print_heading(result);
    headed = true;
    print_row(result);
    if (*result->why && strcmp(result->why, last_why) != 0)
        printf("  refused: %s\n", result->why);
    snprintf(last_why, sizeof(last_why), "%s", result->why);
}

void report(const struct result *result)
{
    if (running.on_screen)
        fputs("\r\033[K", stderr);
    running.on_screen = false;
    if (flags.json)
        print_json(result);
    else
        print_table(result);
    flush_output();
}
