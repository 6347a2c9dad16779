// A stand-in for libcuda whose look-ups succeed, as the real one's do only with a GPU.
#include <stdint.h>

#define DOES_NOTHING(name) int name(void) { static volatile int calls; return !++calls; }

DOES_NOTHING(cuModuleLoadData)
DOES_NOTHING(cuLaunchKernel)
DOES_NOTHING(cuLaunchKernel_ptsz)
DOES_NOTHING(cuLaunchKernelEx)
DOES_NOTHING(cuGraphLaunch)
DOES_NOTHING(cuMemAlloc_v2)
DOES_NOTHING(cuMemAllocManaged)
DOES_NOTHING(cuMemFree_v2)
DOES_NOTHING(cuMemcpyAsync)
DOES_NOTHING(cuMemcpyHtoDAsync_v2)
DOES_NOTHING(cuMemcpyDtoHAsync_v2)
DOES_NOTHING(cuMemcpyDtoDAsync_v2)
DOES_NOTHING(cuMemsetD8Async)
DOES_NOTHING(cuMemsetD32_v2)

static uint64_t handle_of(const char *name)
{
	uint64_t hash = 14695981039346656037u;

	while (*name)
		hash = (hash ^ *name++) * 1099511628211u;
	return hash;
}

int cuModuleGetFunction(uint64_t *function, void *module, const char *name)
{
	*function = handle_of(name);
	return 0;
}

int cuLibraryGetKernel(uint64_t *kernel, void *library, const char *name)
{
	*kernel = handle_of(name) + 1;
	return 0;
}

int cuKernelGetFunction(uint64_t *function, uint64_t kernel)
{
	*function = kernel + 1;
	return 0;
}
