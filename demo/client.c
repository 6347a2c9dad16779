// Sends a few of NVIDIA's ioctls to /dev/full, which stands in for the driver and refuses them all.
#include <fcntl.h>
#include <stdint.h>
#include <sys/ioctl.h>

enum { CLIENT = 0xc1d00001, DEVICE = 0x5c000001, SUBDEVICE, DEBUGGER, MEMORY };

static int driver;

static void allocate(uint32_t parent, uint32_t handle, uint32_t class, void *parameters)
{
	struct {
		uint32_t client, parent, handle, class;
		void *parameters, *rights;
		uint32_t size, flags, status;
	} call = { CLIENT, parent, handle, class, parameters };

	ioctl(driver, _IOWR('F', 0x2b, call), &call);
}

static void control(uint32_t object, uint32_t command, void *parameters, uint32_t size)
{
	struct {
		uint32_t client, object, command, flags;
		void *parameters;
		uint32_t size, status;
	} call = { CLIENT, object, command, 0, parameters, size };

	ioctl(driver, _IOWR('F', 0x2a, call), &call);
}

int main(void)
{
	uint32_t device[14] = { 0, CLIENT }, subdevice = 0, debugger[3] = { 0, CLIENT, 0x5c000020 };
	uint32_t exception_mask = 0x3a, release[4] = { CLIENT, CLIENT, CLIENT };
	struct { uint32_t memory, length; uint64_t offset; void *from; } write = { MEMORY, 4, 0x1000, "demo" };

	driver = open("/dev/full", O_RDWR);
	allocate(0, CLIENT, 0x41, 0);
	allocate(CLIENT, DEVICE, 0x80, device);
	allocate(DEVICE, SUBDEVICE, 0x2080, &subdevice);
	allocate(DEVICE, DEBUGGER, 0x83de, debugger);
	control(DEBUGGER, 0x83de0309, &exception_mask, sizeof(exception_mask));
	control(DEBUGGER, 0x83de0316, &write, sizeof(write));
	ioctl(driver, _IOWR('F', 0x29, release), release);
	return driver < 0;
}
