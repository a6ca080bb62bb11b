/*
 * The coder on one core: for each file, how far it shrinks and how fast it is coded and decoded.
 * As on a stream, blocks come from main memory, are coded into a buffer and decoded into another.
 * bench/race/model_bytes.py makes the files.
 */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tcp_backend/coder/coder.h"

#define RUNS 5

struct result {
    size_t size;
    double coding[RUNS]; /* in GB/s */
    double decoding[RUNS];
};

static int64_t cpu_time(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * HW_SECOND + now.tv_nsec;
}

static void run_once(const struct coder_loops *loops, struct iovec file, struct result *result,
                     int run)
{
    static struct coder_workspace workspace __attribute__((aligned(HW_CACHE_LINE)));
    static uint8_t coded[CODER_MAX_BLOCK], decoded[CODER_MAX_BLOCK];
    int64_t coding = 0, decoding = 0;
    size_t shrunk = 0;

    result->size = 0;
    for (size_t at = 0; at < file.iov_len; at += CODER_MAX_BLOCK) {
        struct iovec block = {(char *)file.iov_base + at,
                              hw_min(file.iov_len - at, CODER_MAX_BLOCK)};
        int64_t start = cpu_time();
        size_t size = hw_coder_encode(loops, &workspace, &block, block.iov_len, coded);
        int64_t middle = cpu_time();

        coding += middle - start;
        result->size += size ? size : block.iov_len;
        if (!size)
            continue;

        size_t length = hw_coder_decode(loops, &workspace, coded, size, decoded);

        decoding += cpu_time() - middle;
        shrunk += length;
        if (length != block.iov_len || memcmp(decoded, block.iov_base, length) != 0)
            errx(1, "the block at byte %zu came back changed", at);
    }
    result->coding[run] = (double)file.iov_len / (double)coding;
    result->decoding[run] = shrunk ? (double)shrunk / (double)decoding : 0;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double rates[RUNS])
{
    qsort(rates, RUNS, sizeof(*rates), compare);
    return rates[RUNS / 2];
}

static void measure(const struct coder_loops *loops, const char *path, struct iovec file)
{
    struct result result;

    for (int run = 0; run < RUNS; run++)
        run_once(loops, file, &result, run);
    printf("%-20s %-9s %6.3f times smaller, coded at %5.1f GB/s, decoded at %5.1f GB/s\n",
           basename(path), loops->name, (double)file.iov_len / (double)result.size,
           median(result.coding), median(result.decoding));
}

int main(int argc, char **argv)
{
    if (argc < 2 || argv[1][0] == '-')
        errx(2, "usage: coder FILE...");
    for (int i = 1; i < argc; i++) {
        int fd = open(argv[i], O_RDONLY | O_CLOEXEC);
        struct stat status;

        if (fd < 0 || fstat(fd, &status))
            err(1, "%s", argv[i]);

        size_t size = (size_t)status.st_size;
        struct iovec file = {mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, fd, 0), size};

        if (file.iov_base == MAP_FAILED)
            err(1, "cannot map %s", argv[i]);
        if (hw_coder_fastest() != &hw_coder_portable)
            measure(hw_coder_fastest(), argv[i], file);
        measure(&hw_coder_portable, argv[i], file);
        munmap(file.iov_base, size);
        close(fd);
    }
    return 0;
}
