/* Prints facts in sections, as text for a terminal or as a JSON array. */
#include "tools/info/print.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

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

static long terminal_width(void)
{
    long width = strtol(getenv("COLUMNS") ?: "", NULL, 10);
    struct winsize size;

    if (width <= 0 && !ioctl(STDOUT_FILENO, TIOCGWINSZ, &size))
        width = size.ws_col;
    return width > 0 ? width : LONG_MAX;
}

void print_wrapped(int column, const char *text)
{
    long width = terminal_width();
    int indent = column < width / 2 ? column : 4;
    char *plain = plain_text(text);

    if (!plain)
        die("out of memory");
    for (const char *word = plain; *word;) {
        int spaces = (int)strspn(word, " ");
        int length = (int)strcspn(word + spaces, " ");

        if (column > indent && column + spaces + length > width) {
            column = printf("\n%*s", indent, "") - 1;
            word += spaces;
            spaces = 0;
        }
        column += printf("%.*s", spaces + length, word);
        word += spaces + length;
    }
    free(plain);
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
        print_wrapped(column + printf("%*s", column < VALUE_COLUMN ? VALUE_COLUMN - column : 1, ""),
                      value);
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
