// Opens devices and sends ioctls as it is told over the socket at descriptor 3, so that a test can
// interleave the calls of several containers. tests/support/puppets.py is the other end.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define SOCKET 3
#define BLOCK_POINTER_OFFSET 16

enum { OPEN, CALL, CALL_NOT_RESIDENT, GIVE, TAKE, CLOSE };

// The reply is the same message, with the result in `fd`.
static struct {
	int32_t verb, fd;
	uint32_t request, argument_size, block_size, padding;
	char data[32768]; // a path, or the argument and then the block
} order;

// A copy that the driver can read, but that a probe cannot before the driver has.
static char *not_resident(const char *bytes, size_t size)
{
	int file = memfd_create("payload", 0);
	char *copy = NULL;

	if (write(file, bytes, size) == (ssize_t)size)
		copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	close(file);
	return copy;
}

static int call(void)
{
	char *argument = order.data, *block = argument + order.argument_size;
	int result;

	if (order.verb == CALL_NOT_RESIDENT && order.block_size)
		block = not_resident(block, order.block_size);
	else if (order.verb == CALL_NOT_RESIDENT)
		argument = not_resident(argument, order.argument_size);
	if (order.block_size)
		memcpy(argument + BLOCK_POINTER_OFFSET, &block, sizeof(block));
	result = ioctl(order.fd, order.request, argument);
	memmove(order.data, argument, order.argument_size);
	memmove(order.data + order.argument_size, block, order.block_size);
	return result;
}

int main(void)
{
	for (;;) {
		union { struct cmsghdr header; char room[CMSG_SPACE(sizeof(int))]; } passed;
		struct iovec vector = { &order, sizeof(order) };
		struct msghdr message = { NULL, 0, &vector, 1, &passed, sizeof(passed) };
		ssize_t size = recvmsg(SOCKET, &message, 0);

		if (size <= 0)
			return size < 0;
		vector.iov_len = size;
		message.msg_controllen = order.verb == GIVE ? sizeof(passed) : 0;
		if (order.verb == GIVE) {
			passed.header = (struct cmsghdr){ CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS };
			memcpy(CMSG_DATA(&passed.header), &order.fd, sizeof(int));
		} else if (order.verb == TAKE) {
			memcpy(&order.fd, CMSG_DATA(&passed.header), sizeof(int));
		} else if (order.verb == CLOSE) {
			order.fd = close(order.fd);
		} else {
			order.fd = order.verb == OPEN ? open(order.data, O_RDWR) : call();
		}
		if (order.fd < 0)
			order.fd = -errno;
		sendmsg(SOCKET, &message, 0);
	}
}
