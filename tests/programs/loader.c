// Calls a libcuda as a CUDA program would. Usage: loader LIBRARY [STEP OPERAND]...
// A step that is a load function's name hands it the file OPERAND, or that file's bytes.
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define BURST 2500

typedef int function(void *, const void *, long, long, long, long, long, long);

static void *library;

static int call(const char *name, const void *image)
{
	void *result;

	return ((function *)dlsym(library, name))(image ? &result : NULL, image, 0, 0, 0, 0, 0, 0);
}

static char *contents(const char *path, int map)
{
	int file = open(path, O_RDONLY);
	struct stat status;

	fstat(file, &status);
	if (map) // and so not resident. What follows the file's last page cannot be read.
		return mmap(NULL, status.st_size + (1 << 20), PROT_READ, MAP_PRIVATE, file, 0);

	char *bytes = malloc(status.st_size + 16);

	strcpy(bytes + status.st_size + 1, "secret");
	bytes[status.st_size] = 0;
	return read(file, bytes, status.st_size) == status.st_size ? bytes : NULL;
}

static void *load(void *path)
{
	return dlopen(path, RTLD_NOW);
}

// Prints the milliseconds that it took. A probe is a breakpoint in the function's first instruction.
static void wait_for_probe(const char *name, const struct timespec *since)
{
	volatile uint32_t *code = dlsym(library, name);
	struct timespec now;

	for (int i = 0; i < 600000 && (*code & 0xff) != 0xcc && *code != 0xd42000a0; i++)
		usleep(100);
	clock_gettime(CLOCK_MONOTONIC, &now);
	printf("%f\n", (now.tv_sec - since->tv_sec) * 1e3 + (now.tv_nsec - since->tv_nsec) / 1e6);
}

int main(int count, char **words)
{
	struct timespec mapping_began;
	pthread_t thread;

	clock_gettime(CLOCK_MONOTONIC, &mapping_began);
	// Any thread may be the one that maps it.
	pthread_create(&thread, NULL, load, words[1]);
	pthread_join(thread, &library);
	for (int i = 2; library && i + 1 < count; i += 2) {
		const char *step = words[i], *operand = words[i + 1];

		if (!strcmp(step, "wait-for")) {
			while (stat(operand, &(struct stat){}))
				usleep(20000);
		} else if (!strcmp(step, "wait-for-probe")) {
			wait_for_probe(operand, &mapping_began);
		} else if (!strcmp(step, "burst")) { // distinct images, each with its number at its end
			char *image = contents(operand, 0);

			for (int number = 0; number < BURST; number++) {
				sprintf(strrchr(image, '/') + 1, "%d", number);
				call("cuModuleLoadData", image);
			}
		} else if (!strcmp(step, "fork-and-exit")) {
			if (fork())
				return 0;
		} else if (!strcmp(step, "cuInit")) {
			printf("cuInit %d\n", call(step, NULL));
		} else if (!strcmp(step, "bad-pointer")) {
			call(operand, (void *)8);
		} else if (!strcmp(step, "mapped")) {
			call("cuModuleLoadData", contents(operand, 1));
		} else if (!strcmp(step, "wrapped")) { // as the CUDA runtime passes a fatbin
			struct { uint32_t magic, version; void *fatbin, *name; } wrapper = { 0x466243b1, 1 };

			wrapper.fatbin = contents(operand, 0);
			call("cuLibraryLoadData", &wrapper);
		} else {
			int by_name = !strcmp(step, "cuModuleLoad") || strstr(step, "FromFile");

			call(step, by_name ? operand : contents(operand, 0));
		}
	}
	return !library;
}
