// Preloaded under real libcuda where no kernel module can stand in for the driver. It opens /dev/full
// in place of the control node, really makes each ioctl on it, and then pretends that it succeeded.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

static const char *redirected(const char *path)
{
	return strcmp(path, "/dev/nvidiactl") ? path : "/dev/full";
}

int open64(const char *path, int flags, ...)
{
	return syscall(SYS_openat, AT_FDCWD, redirected(path), flags, 0600);
}

int open(const char *path, int flags, ...)
{
	return open64(path, flags);
}

int __xstat(int version, const char *path, struct stat *status)
{
	int result = fstatat(AT_FDCWD, redirected(path), status, 0);

	if (redirected(path) != path)
		status->st_rdev = makedev(195, 255);
	return result;
}

int __xstat64(int version, const char *path, struct stat *status)
{
	return __xstat(version, path, status);
}

int ioctl(int file, unsigned long request, uint32_t *argument)
{
	int result = syscall(SYS_ioctl, file, request, argument);

	if ((request >> 8 & 0xff) != 'F')
		return result;
	if ((request & 0xff) == 0x2b && !argument[2])
		argument[2] = 0xc1d00001;
	return 0;
}
