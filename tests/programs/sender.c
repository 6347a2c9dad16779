// Sends ioctls that its arguments describe. Usage: sender DEVICE [HOW REQUEST ARGUMENT BLOCK]...
// ARGUMENT and BLOCK are hex. A block's address is put at offset 16 of the argument.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ROOM 8192

static long device;
static unsigned long request;
static unsigned char *argument, *block;

static size_t unhex(unsigned char *to, const char *hex)
{
	size_t size = strlen(hex) / 2;

	for (size_t i = 0; i < size; i++)
		sscanf(hex + 2 * i, "%2hhx", to + i);
	return size;
}

static void *send_plain(void *unused)
{
	syscall(SYS_ioctl, device, request, argument);
	return NULL;
}

static void send(const char *how, size_t size)
{
	struct { uint32_t escape, size; void *argument; } xfer = { request & 0xff, size, argument };
	pthread_t thread;

	if (!strcmp(how, "xfer")) {
		syscall(SYS_ioctl, device, 0xc01046d3, &xfer);
	} else if (!strcmp(how, "upper-bits")) {
		syscall(SYS_ioctl, device | 1L << 40, request | 1L << 40, argument);
	} else if (!strcmp(how, "dup")) {
		syscall(SYS_ioctl, dup2(device, 200), request, argument);
	} else if (!strcmp(how, "bad-pointer")) {
		syscall(SYS_ioctl, device, request, 8);
	} else if (!strcmp(how, "thread")) {
		pthread_create(&thread, NULL, send_plain, NULL);
		pthread_join(thread, NULL);
	} else if (!strcmp(how, "not-resident")) {
		int file = memfd_create("argument", 0);

		if (write(file, argument, size) > 0)
			syscall(SYS_ioctl, device, request, mmap(0, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
#ifdef __x86_64__
	} else if (!strcmp(how, "32-bit")) {
		long number = 54;

		asm volatile("int $0x80" : "+a"(number) : "b"(device), "c"(request), "d"(argument) : "memory");
#endif
	} else {
		for (long count = atol(how) ?: 1; count; count--)
			send_plain(NULL);
	}
}

int main(int count, char **words)
{
	// Below 4 GiB, for the 32-bit call.
	argument = mmap((void *)0x20000000, 2 * ROOM, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	block = argument + ROOM;
	device = open(words[1], O_RDWR);
	for (int i = 2; device >= 0 && i + 3 < count; i += 4) {
		size_t size = unhex(argument, words[i + 2]);

		request = strtoul(words[i + 1], NULL, 16);
		if (unhex(block, words[i + 3]))
			memcpy(argument + 16, &block, sizeof(block));
		send(words[i], size);
	}
	return device < 0;
}
