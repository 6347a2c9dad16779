// Does what nvcc's generated code does, so that no nvcc is needed: registers a fatbin with the CUDA
// runtime, copies, and launches one of its kernels. Usage: cudart_client FATBIN KERNEL
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "haste.h"

struct size { unsigned x, y, z; };

void **__cudaRegisterFatBinary(void *wrapper);
void __cudaRegisterFatBinaryEnd(void **module);
void __cudaRegisterFunction(void **module, void *host, char *function, char *name, int limit,
			    void *, void *, void *, void *, void *);
int cudaMalloc(void **address, size_t size);
int cudaMemcpyAsync(void *to, void *from, size_t size, int direction, void *stream);
int cudaLaunchKernel(void *host, struct size grid, struct size block, void **arguments, size_t, void *);

int main(int count, char **words)
{
	static struct { unsigned magic, version; void *fatbin, *name; } wrapper = { 0x466243b1, 1 };
	static char host[4096];
	struct size one = { 1, 1, 1 };
	int file = open(words[1], O_RDONLY);
	struct stat status;
	void *device = NULL;

	fstat(file, &status);
	wrapper.fatbin = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, file, 0);

	void **module = __cudaRegisterFatBinary(&wrapper);

	__cudaRegisterFunction(module, host, words[2], words[2], -1, NULL, NULL, NULL, NULL, NULL);
	__cudaRegisterFatBinaryEnd(module);
	printf("allocate=%d\n", cudaMalloc(&device, sizeof(host)));
	for (int i = 0; i < 3; i++)
		printf("launch=%d\n", cudaLaunchKernel(host, one, one, (void *[]){ &device }, 0, NULL));
	printf("to_device=%d\n", cudaMemcpyAsync(device, host, 100, 1, NULL));
	printf("to_host=%d\n", cudaMemcpyAsync(host, device, 200, 2, NULL));
	fflush(stdout);
	_exit(0);
}
