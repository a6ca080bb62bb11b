/* Calls the CUDA driver, which is loaded on first use. Only for a build with CUDA. */
#ifndef TOOL_DRIVER_H
#define TOOL_DRIVER_H

#include <cuda.h>

/* cuda.h renames calls to their current versions, so the name is expanded before it is quoted. */
#define QUOTE(name) #name
#define DRIVER(name) ((__typeof__(name) *)cuda_symbol(QUOTE(name)))
/* Calls a function of the driver, after cuda_use(), and dies if it fails. */
#define CALL(name, ...) cuda_check(DRIVER(name)(__VA_ARGS__), #name)

/* Starts the driver and makes that GPU's primary context current, or dies. For one thread. */
void cuda_use(int gpu);
/* Returns a function of the driver, or dies. */
void *cuda_symbol(const char *name);
/* Dies with the driver's text, unless the call has succeeded. */
void cuda_check(CUresult result, const char *call);

#endif
