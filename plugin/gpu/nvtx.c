/* Ranges in the NVTX domain "Haulway". NVTX is all in its header, and loads the profiler itself. */
#include "plugin/gpu/nvtx.h"

#include "config.h"

#if HAVE_CUDA && __has_include(<nvtx3/nvToolsExt.h>)

#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdlib.h>

static nvtxDomainHandle_t domain;
static bool wanted;

/* A profiler attaches by naming its library in this variable. */
static void attach(void)
{
    wanted = secure_getenv("NVTX_INJECTION64_PATH");
    if (wanted)
        domain = nvtxDomainCreateA("Haulway");
}

bool hw_nvtx_enabled(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, attach);
    return wanted;
}

uint64_t hw_nvtx_range_begin(const char *text)
{
    nvtxEventAttributes_t attributes = {.version = NVTX_VERSION,
                                        .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                        .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                        .message.ascii = text};

    return nvtxDomainRangeStartEx(domain, &attributes);
}

void hw_nvtx_range_end(uint64_t range)
{
    nvtxDomainRangeEnd(domain, range);
}

#else

bool hw_nvtx_enabled(void)
{
    return false;
}

uint64_t hw_nvtx_range_begin(const char *text)
{
    return 0;
}

void hw_nvtx_range_end(uint64_t range)
{
}

#endif
