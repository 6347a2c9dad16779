// Starts as a CUDA program does, and prints each step's result until one fails.
// Usage: cuda_client LIBCUDA
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "haste.h"

#define ALLOCATION (96 << 20)

static void *library;

static void step(const char *name, void *first, long second, long third)
{
	int result = ((int (*)(void *, long, long))dlsym(library, name))(first, second, third);

	printf("%s=%d\n", name, result);
	fflush(stdout);
	if (result)
		exit(0);
}

int main(int count, char **words)
{
	unsigned char uuid[16];
	char name[64];
	void *context, *address;
	size_t memory;
	int gpus;

	library = dlopen(words[1], RTLD_NOW);
	if (!library)
		return 1;
	printf("pid=%d\n", getpid());
	step("cuInit", NULL, 0, 0);
	step("cuDeviceGetCount", &gpus, 0, 0);
	step("cuDeviceGetName", name, sizeof(name), 0);
	step("cuDeviceGetUuid", uuid, 0, 0);
	step("cuDeviceTotalMem_v2", &memory, 0, 0);
	printf("gpus=%d\nname=%s\nmemory=%zu\nuuid=", gpus, name, memory);
	for (size_t i = 0; i < sizeof(uuid); i++)
		printf("%02x", uuid[i]);
	printf("\n");
	step("cuCtxCreate_v2", &context, 0, 0);
	step("cuMemAlloc_v2", &address, ALLOCATION, 0);
	step("cuCtxDestroy_v2", context, 0, 0);
	return 0;
}
