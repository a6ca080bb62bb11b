/* A list of facts. It is what a test finds, and also every message between its processes. */
#ifndef INFO_FACTS_H
#define INFO_FACTS_H

#include "tools/common/tool.h"

struct fact {
    char *section, *item, *key, *value;
};

/* It starts as zeros. */
struct facts {
    struct fact *items;
    size_t count;
};

#define FOR_EACH_FACT(at, facts)                                                                   \
    for (const struct fact *(at) = (facts)->items; (at) && (at) < (facts)->items + (facts)->count; \
         (at)++)

/* Returns whether two strings are equal. */
bool same(const char *a, const char *b);
/* Returns whether the text begins with the prefix. */
bool starts(const char *text, const char *prefix);

/* Appends a fact. It is a haul_fact_fn, whose `arg` is the list. */
void facts_add(const char *section, const char *item, const char *key, const char *value,
               void *arg);
/* Appends all facts of `more`. */
void facts_append(struct facts *facts, const struct facts *more);
/* Returns the value of the first such fact, or "". */
const char *facts_get(const struct facts *facts, const char *section, const char *item,
                      const char *key);
/* Frees the facts, and leaves an empty list. */
void facts_free(struct facts *facts);

/* Sets a note, which is a fact with no section and no item. It replaces one with the same key. */
void note(struct facts *facts, const char *key, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Sets a note to a whole number. */
void note_number(struct facts *facts, const char *key, uint64_t number);
/* Sets a note to a measured value, with three digits. */
void note_figure(struct facts *facts, const char *key, double value);
/* Returns a note's value, or "". */
const char *noted(const struct facts *facts, const char *key);
/* Returns a note's value as a whole number, or 0. */
uint64_t noted_number(const struct facts *facts, const char *key);
/* Returns a note's value as a real number, or 0. */
double noted_figure(const struct facts *facts, const char *key);

/* Returns the facts as one message, to be freed. */
char *facts_pack(const struct facts *facts, size_t *length);
/* Appends the facts of a message. Any bytes are safe: it stops where they make no whole fact. */
void facts_unpack(struct facts *facts, const char *message, size_t length);
/* Sends the facts as a notification, and frees them. Returns the library's status. */
int facts_notify(haul_peer_t peer, struct facts *facts);

#endif
