/* Counts the results, and lays them out. */
#include "tools/info/report.h"

#include <string.h>

#include "tools/info/worker.h"

enum outcome { PASSED, SKIPPED, NOT_REACHED, FAILED, OUTCOMES };

static const char *const outcomes[OUTCOMES] = {"passed", "skipped", "not reached", "failed"};

static const struct column {
    const char *title, *key;
    int width; /* negative for text, which is set to the left */
} columns[] = {
    {"path", "path", -16},
    {"write GB/s", "write_gbyte_per_s", 10},
    {"read GB/s", "read_gbyte_per_s", 10},
    {"% of link", "percent_of_link", 10},
    {"link", "link", -1},
};

#define ITEM_WIDTH 26
#define RESULT_WIDTH 12

static const char *between_title;

/* Moves `row` on to the next check's facts, which lie together. Returns false after the last. */
static bool next_row(const struct facts *results, struct facts *row)
{
    size_t first = row->items ? (size_t)(row->items - results->items) + row->count : 0;

    if (first == results->count)
        return false;
    *row = (struct facts){results->items + first, 1};
    while (first + row->count < results->count &&
           same(row->items[row->count].section, row->items->section) &&
           same(row->items[row->count].item, row->items->item))
        row->count++;
    return true;
}

static const char *cell(const struct facts *row, const char *key)
{
    return facts_get(row, row->items->section, row->items->item, key);
}

static enum outcome outcome_of(const struct facts *row)
{
    enum outcome outcome = PASSED;

    while (outcome < FAILED && !same(cell(row, "result"), outcomes[outcome]))
        outcome++;
    return outcome;
}

static const char *title_of(const struct facts *row)
{
    const char *section = row->items->section;

    return same(section, "trial")  ? between_title
           : same(section, "host") ? "on this host"
                                   : "on the peer";
}

static void print_cell(const char *text, int width)
{
    int padding = width - (int)strlen(text);
    int length = print_plain(width < 0 ? 2 : padding > 0 ? padding + 1 : 1, text);

    if (width < 0 && length - 2 < -width)
        printf("%*s", -width - length + 2, "");
}

static void print_heading(const struct facts *row)
{
    printf("%-*s  %-*s", ITEM_WIDTH + 2, title_of(row), RESULT_WIDTH, "result");
    for (size_t i = 0; i < COUNT(columns); i++)
        print_cell(columns[i].title, columns[i].width);
    putchar('\n');
}

static void print_row(const struct facts *row)
{
    enum outcome outcome = outcome_of(row);
    const char *result = outcome == FAILED ? "FAILED" : outcomes[outcome];
    bool measured = *cell(row, "link");

    print_cell(row->items->item, -ITEM_WIDTH);
    print_cell(result, outcome == SKIPPED || *cell(row, "path") ? -RESULT_WIDTH : -1);
    if (outcome == SKIPPED)
        print_wrapped(printf("  ") + 2 + ITEM_WIDTH + 2 + RESULT_WIDTH, cell(row, "reason"));
    else if (!measured && *cell(row, "path"))
        print_plain(2, cell(row, "path"));
    for (size_t i = 0; measured && i < COUNT(columns); i++)
        print_cell(cell(row, columns[i].key), columns[i].width);
    if (*cell(row, "nics")) {
        print_plain(0, ", through");
        print_plain(1, cell(row, "nics"));
    }
    putchar('\n');
}

static void print_line(const char *label, const char *text)
{
    if (!*text)
        return;
    print_wrapped(printf("  %-15s", label), text);
    putchar('\n');
}

static void print_automatic(const struct facts *row)
{
    static const char *const keys[] = {"why",     "encryption", "round_trip_us",
                                       "streams", "limit",      "advice"};

    puts("\nauto, which is what a program gets");
    for (size_t i = 0; i < COUNT(keys); i++)
        print_line(keys[i], cell(row, keys[i]));
}

/* Checks in a row that have one reason and remedy are listed together. */
static void print_findings(const struct facts *results, enum outcome outcome)
{
    struct facts last = {0};

    for (struct facts row = {0}; next_row(results, &row);) {
        if (outcome_of(&row) != outcome)
            continue;

        bool repeats = last.items && same(cell(&last, "reason"), cell(&row, "reason"));

        if (last.items && !repeats) {
            print_line("reason", cell(&last, "reason"));
            print_line("remedy", cell(&last, "remedy"));
        }
        printf("%s%s %s:", repeats ? "" : "\n", outcome == FAILED ? "FAILED" : "not reached",
               title_of(&row));
        print_plain(1, row.items->item);
        putchar('\n');
        last = row;
    }
    if (last.items) {
        print_line("reason", cell(&last, "reason"));
        print_line("remedy", cell(&last, "remedy"));
    }
}

static void print_table(const struct facts *results, bool follows_text)
{
    const char *section = NULL;

    for (struct facts row = {0}; next_row(results, &row); section = row.items->section) {
        if (!section || !same(section, row.items->section)) {
            fputs(section || follows_text ? "\n" : "", stdout);
            print_heading(&row);
        }
        print_row(&row);
    }
    for (struct facts row = {0}; next_row(results, &row);)
        if (same(row.items->item, "auto") && *cell(&row, "path"))
            print_automatic(&row);
    print_findings(results, FAILED);
    print_findings(results, NOT_REACHED);
}

bool report(struct printer *printer, struct facts *results, double start, bool one_machine)
{
    unsigned counts[OUTCOMES] = {0};
    struct facts summary = {0};

    between_title = one_machine ? "both ends on one machine" : "between the two";
    workers_reap();
    for (struct facts row = {0}; next_row(results, &row);)
        counts[outcome_of(&row)]++;

    /* There are no checks only if the link has failed. */
    counts[FAILED] += !results->count;

    bool passed = !counts[FAILED] && !counts[NOT_REACHED];

    note(&summary, "result", passed ? "passed" : "failed");
    note_number(&summary, "passed", counts[PASSED]);
    note_number(&summary, "failed", counts[FAILED]);
    note_number(&summary, "not_reached", counts[NOT_REACHED]);
    note_number(&summary, "skipped", counts[SKIPPED]);
    note(&summary, "seconds", "%.1f", now() - start);
    if (one_machine)
        note(&summary, "one_machine", "yes");
    if (printer->json) {
        FOR_EACH_FACT(at, results)
            print_fact(at->section, at->item, at->key, at->value, printer);
        FOR_EACH_FACT(at, &summary)
            print_fact("summary", "", at->key, at->value, printer);
    } else {
        print_table(results, printer->facts);
        printf("\n%s in %s s: %u passed, %u failed, %u not reached, %u skipped\n",
               passed ? "PASSED" : "FAILED", noted(&summary, "seconds"), counts[PASSED],
               counts[FAILED], counts[NOT_REACHED], counts[SKIPPED]);
        if (one_machine)
            puts("Both ends are on one machine, so no real network was tested.");
    }
    print_end(printer);
    facts_free(&summary);
    facts_free(results);
    return passed;
}
