/* Error messages, allocation that cannot fail, and the parsing that both tools share. */
#include "tools/common/tool.h"

#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

const struct haul_api *haul;
void (*last_words)(const char *message);

/* One write, so that the lines of two processes do not mix. */
__attribute__((format(printf, 1, 0))) static void complain(const char *format, va_list arguments)
{
    char text[2048];

    vsnprintf(text, sizeof(text), format, arguments);
    if (last_words) {
        last_words(text);
        return;
    }

    char *plain = plain_text(text);

    fflush(stdout);
    fprintf(stderr, "%s: %s\n", program_invocation_short_name, plain ? plain : "out of memory");
    free(plain);
}

void die(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    complain(format, arguments);
    va_end(arguments);
    /* The library's threads still run, so exit handlers must not. */
    _exit(EXIT_FAILURE);
}

void refuse(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    complain(format, arguments);
    va_end(arguments);
    fprintf(stderr, "Try '%s --help'.\n", program_invocation_short_name);
    _exit(EXIT_USAGE);
}

void refuse_flag(int result, char **argv)
{
    if (result == ':')
        refuse("%s needs a value", argv[optind - 1]);
    if (optopt > ' ' && optopt <= '~')
        refuse("unknown flag -%c", optopt);
    if (optopt)
        refuse("%s takes no value", argv[optind - 1]);
    /* Its value may be a key. */
    refuse("unknown flag %.*s", (int)strcspn(argv[optind - 1], "="), argv[optind - 1]);
}

void die_of(int status, const char *doing)
{
    char cause[1536];

    snprintf(cause, sizeof(cause), "%s", haul->last_error());
    die("cannot %s: %s (%s)", doing, cause, haul->status_name(status));
}

void agent_close(haul_agent_t agent)
{
    int status, tries = 0;

    do
        status = haul->agent_destroy(agent);
    while (status == HAUL_EBUSY && ++tries < 10);
    must(status, "destroy the agent");
}

void *allocate(size_t count, size_t size)
{
    void *array = calloc(count ? count : 1, size);

    if (!array)
        die("out of memory for %zu x %zu bytes", count, size);
    return array;
}

void *reallocate(void *array, size_t count, size_t size)
{
    void *grown = reallocarray(array, count, size);

    if (!grown)
        die("out of memory for %zu x %zu bytes", count, size);
    return grown;
}

struct haul_option parse_option(char *text)
{
    char *name = text + strspn(text, " ");
    char *equals = name + strcspn(name, " :=");

    equals += strspn(equals, " ");

    /* The error does not repeat the text, which may be a mistyped key. */
    if (*equals != '=' || equals == name)
        refuse("--option wants KEY=VALUE, such as engine=tcp");
    *equals = 0;

    char *value = equals + 1;
    size_t length = strlen(value);

    /* Every user can read a process's arguments. */
    if (strcspn(name, " ") == 3 && !strncasecmp(name, "key", 3)) {
        value = memcpy(allocate(length + 1, 1), value, length);
        explicit_bzero(equals + 1, length);
    }
    return (struct haul_option){text, value};
}

const char *option_value(const struct haul_option *options, size_t count, const char *key,
                         const char *variable)
{
    const char *value = getenv(variable);

    for (size_t i = 0; i < count; i++)
        if (!strcasecmp(options[i].key, key) && options[i].value[0])
            value = options[i].value;
    return value && *value ? value : NULL;
}

void flush_output(void)
{
    if (fflush(stdout) || ferror(stdout))
        die("cannot write the output: %s", strerror(errno));
}
