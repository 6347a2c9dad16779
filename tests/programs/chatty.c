// Two processes of two threads each send ioctls to the files nvidiactl and nvidia-uvm in the
// folder argv[1], and talk on standard error meanwhile, as a training job does.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define ROUNDS 24

static int control, uvm;

static void say(const char *text)
{
	if (write(2, text, strlen(text)) < 0)
		exit(1);
}

static void *work(void *unused)
{
	static const char *const talk[] = {
		"epoch done\n", "loading", "\r 42%|####  | 3/7 ", "loss(train) = 0.5\n", "said \"hi",
		"\033[32mok\033[0m\n",
	};
	char argument[32] = {0};

	for (int round = 0; round < ROUNDS; round++) {
		say(talk[round % 6]);
		ioctl(control, 0xc020462aUL, argument);
		ioctl(uvm, 0x21UL, argument);
	}
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	if (argc != 2 || chdir(argv[1]))
		return 2;
	control = open("nvidiactl", O_RDWR);
	uvm = open("nvidia-uvm", O_RDWR);
	if (!fork()) {
		// Another process's use of the same descriptors must not disturb the rest.
		close(control);
		close(uvm);
		return open("/dev/null", O_RDONLY) < 0 || open("/dev/null", O_RDONLY) < 0;
	}
	wait(NULL);
	pid_t child = fork();

	pthread_create(&thread, NULL, work, NULL);
	work(NULL);
	pthread_join(thread, NULL);
	if (child) {
		wait(NULL);
		say("finished");
	}
	return 0;
}
