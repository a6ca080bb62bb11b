/* Prints facts in sections, as text for a terminal or as a JSON array. */
#include "tools/info/print.h"

#include <stdlib.h>
#include <string.h>

#define VALUE_COLUMN 22

static void print_json(const struct printer *printer, const char *const fields[4])
{
    static const char *const names[] = {"section", "item", "key", "value"};

    fputs(printer->facts ? ",\n {" : "[\n {", stdout);
    for (size_t i = 0; i < COUNT(names); i++) {
        printf("%s\"%s\": ", i ? ", " : "", names[i]);
        json_string(stdout, fields[i]);
    }
    putchar('}');
}

int print_plain(int indent, const char *text)
{
    char *plain = plain_text(text);

    if (!plain)
        die("out of memory");

    int length = printf("%*s%s", indent, "", plain);

    free(plain);
    return length;
}

static void print_text(struct printer *printer, const char *section, const char *item,
                       const char *key, const char *value)
{
    bool new_section = strcmp(section, printer->section) != 0;

    if (new_section) {
        fputs(printer->facts ? "\n" : "", stdout);
        print_plain(0, section);
        putchar('\n');
    }
    if (*item && (new_section || strcmp(item, printer->item) != 0)) {
        print_plain(2, item);
        putchar('\n');
    }
    snprintf(printer->section, sizeof(printer->section), "%s", section);
    snprintf(printer->item, sizeof(printer->item), "%s", item);

    int column = print_plain(*item ? 4 : 2, key);

    if (*value)
        print_plain(column < VALUE_COLUMN ? VALUE_COLUMN - column : 1, value);
    putchar('\n');
}

void print_fact(const char *section, const char *item, const char *key, const char *value,
                void *arg)
{
    struct printer *printer = arg;

    if (printer->json)
        print_json(printer, (const char *const[]){section, item, key, value});
    else
        print_text(printer, section, item, key, value);
    printer->facts++;
}

void print_end(const struct printer *printer)
{
    if (printer->json)
        puts(printer->facts ? "\n]" : "[]");
    flush_output();
}
