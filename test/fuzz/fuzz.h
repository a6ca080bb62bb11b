/* libFuzzer's entry point. */
#ifndef T_FUZZ_H
#define T_FUZZ_H

#include <stddef.h>
#include <stdint.h>

/* Runs one input. Each fuzzer defines it. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length);

#endif
