/* Takes the place of libcuda, and counts what it is asked for. Its memory is the host's, and it runs
   no kernel. A call that is not defined here succeeds and does nothing. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { MULTIPROCESSORS = 16, MAJOR = 75, MINOR = 76, REGISTERS = 82 };

long allocations, waits, launches, lanes;
static long context;

#define GIVES(name, type, value) int name(type *result) { *result = value; return 0; }
GIVES(cuDriverGetVersion, int, 13000)
GIVES(cuDeviceGetCount, int, 1)
GIVES(cuDeviceGet, int, 0)
GIVES(cuCtxGetDevice, int, 0)
GIVES(cuDeviceGetName, char, 0)
GIVES(cuKernelGetAttribute, int, 1024)
GIVES(cuCtxGetCurrent, long, context)
GIVES(cuDevicePrimaryCtxRetain, long, 1)
GIVES(cuLibraryLoadData, long, 1)
GIVES(cuLibraryGetKernel, long, 1)

int cuInit(void) { return 0; }
int cuCtxPushCurrent(long given) { context = given; return 0; }
int cuCtxSetCurrent(long given) { context = given; return 0; }
int cuStreamGetCtx(void *stream, long *result) { *result = context; return 0; }
int cuDeviceGetUuid(char *result) { memset(result, 7, 16); return 0; }
int cuMemGetInfo(size_t *spare, size_t *all) { *spare = *all = 1UL << 36; return 0; }

int cuDeviceGetAttribute(int *result, int which) {
    *result = which == MULTIPROCESSORS ? 100 : which == REGISTERS ? 65536 : which == MAJOR ? 9 : which != MINOR;
    return 0;
}

#define ALLOCATES(name) int name(void **result, size_t size) { allocations++; *result = calloc(size, 1); return 0; }
ALLOCATES(cuMemAlloc)
ALLOCATES(cuMemHostAlloc)

#define COPIES(name, wait) int name(void *to, void *from, size_t size) { waits += wait; memcpy(to, from, size); return 0; }
COPIES(cuMemcpyHtoD, 1)
COPIES(cuMemcpyDtoH, 1)
COPIES(cuMemcpyHtoDAsync, 0)
COPIES(cuMemcpyDtoHAsync, 0)

int cuStreamSynchronize(void) { waits++; return 0; }
int cuCtxSynchronize(void) { waits++; return 0; }
int cuLaunchKernelEx(unsigned *sizes) { launches++; lanes = sizes[0] * sizes[3]; return 0; }

int cuGetProcAddress_v2(const char *name, void **result, int version, long flags, int *status) {
    Dl_info own;
    dladdr(cuInit, &own);
    void *found = dlsym(dlopen(own.dli_fname, RTLD_NOW | RTLD_NOLOAD), name);
    *result = !strcmp(name, "cuGetProcAddress") ? (void *)cuGetProcAddress_v2 : found ? found : (void *)cuInit;
    if (status) *status = 0;
    return 0;
}
