/* Collects samples, takes their quantiles, and decides how many rounds fit the time. */
#include "bench/tool/measure.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The first bounds the memory for samples, and the second keeps the progress line moving. */
#define MAX_LAP_ROUNDS (1 << 22)
#define MAX_BATCH_SECONDS 1.0

void samples_add(struct samples *samples, double value)
{
    if (samples->count == samples->room) {
        samples->room = samples->room ? 2 * samples->room : 64;
        samples->values = reallocate(samples->values, samples->room, sizeof(value));
    }
    samples->values[samples->count++] = value;
}

static int compare(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;

    return (x > y) - (x < y);
}

double quantile(struct samples *samples, double fraction)
{
    size_t rank = (size_t)(fraction * (double)samples->count);

    if (!samples->count)
        return NAN;
    qsort(samples->values, samples->count, sizeof(double), compare);
    return samples->values[rank < samples->count ? rank : samples->count - 1];
}

double take_median(struct samples *samples)
{
    double median = quantile(samples, 0.5);

    if (samples->count && samples->count % 2 == 0)
        median = (median + samples->values[samples->count / 2 - 1]) / 2;
    free(samples->values);
    *samples = (struct samples){0};
    return median;
}

int lap_count(void)
{
    return flags.rounds ? 1 : 3;
}

static uint64_t rounds_that_fit(const struct pace *pace)
{
    double spent = now() - pace->start;
    double left = flags.seconds * pace->share / lap_count() - spent;

    if (left <= 0 || pace->done >= MAX_LAP_ROUNDS)
        return 0;
    /* The first rounds are a poor estimate, so batches grow in steps. */
    double growth = (left < MAX_BATCH_SECONDS ? left : MAX_BATCH_SECONDS) / spent;
    uint64_t count = (uint64_t)((double)pace->done * (growth < 8 ? growth : 8));

    return count || left < spent / (double)pace->done ? count : 1;
}

uint64_t pace_next(struct pace *pace)
{
    uint64_t count;

    report_progress("measuring");
    if (pace->done) {
        count = flags.rounds ? 0 : rounds_that_fit(pace);
    } else {
        count = flags.rounds ? flags.rounds : 1;
        pace->start = now();
    }
    pace->done += count;
    return count;
}

double resident_bytes(void)
{
    FILE *file = fopen("/proc/self/statm", "re");
    char line[256], *second;

    if (!file || !fgets(line, sizeof(line), file))
        die("cannot read /proc/self/statm: %s", strerror(errno));
    fclose(file);
    second = line + strcspn(line, " ");
    return strtod(second, NULL) * (double)sysconf(_SC_PAGESIZE);
}
