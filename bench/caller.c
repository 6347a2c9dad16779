// Makes system calls as fast as it can, and prints how many and the CPU time of each, in ns.
// Usage: caller DEVICE HOW CALLS [BLOCK_BYTES [CLIENT [COMMAND]]]
//
// CALLS may be a number of seconds, like 10s. Each call is one of NVIDIA's controls, and HOW says:
//   same, cycle, distinct  whether it goes to one object, to ten in turn, or to a new one each time
//   forks                  each comes from a new process, named as its object, that reuses one pid
//   listed                 the calls come from standard input: request, size and argument of each
//   other                  it is getppid instead
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CONTROL 0xc020462a
#define GPU_GET_INFO_V2 0x20800102
#define CYCLE 10
#define CALLS_PER_CLOCK 1024
#define ROOM 16384

static int device;
static char block[ROOM];
static struct {
	uint32_t client, object, command, flags;
	void *block;
	uint32_t size, status;
} control = { 0xc1d00001, 0, GPU_GET_INFO_V2 };

static double nanoseconds(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * 1e9 + now.tv_nsec;
}

static void send_control(void)
{
	syscall(SYS_ioctl, device, CONTROL, &control);
}

static void send_other(void)
{
	syscall(SYS_getppid);
}

static void send_from_child(void)
{
	static pid_t child;
	struct clone_args same_pid = { .exit_signal = SIGCHLD, .set_tid = (uintptr_t)&child, .set_tid_size = 1 };
	pid_t made = child ? syscall(SYS_clone3, &same_pid, sizeof(same_pid)) : -1;
	char name[16];

	child = made < 0 ? fork() : made;
	if (child) {
		waitpid(child, NULL, 0);
		return;
	}
	snprintf(name, sizeof(name), "%u", control.object);
	prctl(PR_SET_NAME, name);
	send_control();
	_exit(0);
}

// Whatever a recorded argument pointed to is taken to be zeros.
static void send_listed(void)
{
	static char argument[ROOM];
	uint32_t head[2];
	void *zeros = block;

	if (fread(head, sizeof(head), 1, stdin) != 1 || fread(argument, 1, head[1] % ROOM, stdin) != head[1])
		exit(1);
	if ((head[0] & 0xfffe) == (CONTROL & 0xffff) && *(uint64_t *)(argument + 16)) // or an allocation
		memcpy(argument + 16, &zeros, sizeof(zeros));
	syscall(SYS_ioctl, device, head[0], argument);
}

int main(int count, char **words)
{
	if (count < 4)
		return 2;

	const char *how = words[2];
	void (*send)(void) = !strcmp(how, "other")    ? send_other
			     : !strcmp(how, "forks")  ? send_from_child
			     : !strcmp(how, "listed") ? send_listed
						      : send_control;
	uint32_t period = !strcmp(how, "same") ? 1 : !strcmp(how, "cycle") ? CYCLE : UINT32_MAX;
	char *unit;
	long wanted = strtol(words[3], &unit, 10), calls = 0;

	device = open(words[1], O_RDWR);
	control.size = count > 4 ? atoi(words[4]) % ROOM : 0;
	control.block = control.size ? block : NULL;
	control.client = count > 5 ? strtoul(words[5], NULL, 0) : control.client;
	control.command = count > 6 ? strtoul(words[6], NULL, 0) : control.command;

	double end = nanoseconds(CLOCK_MONOTONIC) + wanted * 1e9, began = nanoseconds(CLOCK_THREAD_CPUTIME_ID);

	while (*unit ? calls % CALLS_PER_CLOCK || nanoseconds(CLOCK_MONOTONIC) < end : calls < wanted) {
		control.object = control.object % period + 1;
		send();
		calls++;
	}
	printf("%ld %.1f\n", calls, (nanoseconds(CLOCK_THREAD_CPUTIME_ID) - began) / calls);
	return device < 0;
}
