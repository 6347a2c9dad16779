// Makes the calls in each script, in a process named after it. Usage: caller LIBRARY SCRIPT...
// A line is "FUNCTION [NUMBER]...", "ROUTE KERNEL" for a launch, "time COUNT LINE", or
// "thread DIGIT LINE", which another thread obeys while this one waits.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

typedef int function(long, long, long, long, long, long, long, long, long, long, long, long);

static void *library;

static void call(const char *name, long first, long second, long third, long fourth, long fifth)
{
	((function *)dlsym(library, name))(first, second, third, fourth, fifth, 0, 0, 0, 0, 0, 0, 0);
}

static void obey(char *line);

static struct worker {
	pthread_t thread;
	sem_t told, done;
	char *line;
} workers[10];

static void *work(void *argument)
{
	for (struct worker *worker = argument; !sem_wait(&worker->told); sem_post(&worker->done))
		obey(worker->line);
	return NULL;
}

static void delegate(struct worker *worker, char *line)
{
	if (!worker->line) {
		sem_init(&worker->told, 0, 0);
		sem_init(&worker->done, 0, 0);
		pthread_create(&worker->thread, NULL, work, worker);
	}
	worker->line = line;
	sem_post(&worker->told);
	sem_wait(&worker->done);
}

static void obey(char *line)
{
	char *rest, *word = strtok_r(line, " \n", &rest);
	long handle = 0, numbers[5];

	if (!strcmp(word, "module")) {
		call("cuModuleGetFunction", (long)&handle, 0, (long)strtok(rest, "\n"), 0, 0);
		call("cuLaunchKernel", handle, 0, 0, 0, 0);
	} else if (!strcmp(word, "library")) {
		call("cuLibraryGetKernel", (long)&handle, 0, (long)strtok(rest, "\n"), 0, 0);
		call("cuKernelGetFunction", (long)&handle, handle, 0, 0, 0);
		call("cuLaunchKernelEx", 0, handle, 0, 0, 0);
	} else if (!strcmp(word, "thread")) {
		delegate(&workers[*rest - '0'], rest + 1);
	} else if (!strcmp(word, "time")) {
		long count = strtol(rest, &rest, 0);
		function *timed = dlsym(library, strtok(rest, " \n"));
		struct timespec start, end;

		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
		for (long i = 0; i < count; i++)
			timed(64 + i % 170, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
		printf("%f\n", ((end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec) / count);
	} else {
		static char zeros[4096]; // for what is left out, as some functions look before they check

		for (int i = 0; i < 5; i++)
			numbers[i] = strpbrk(rest, "0123456789") ? strtol(rest, &rest, 0) : (long)zeros;
		call(word, numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]);
	}
}

int main(int count, char **words)
{
	int status = 0;

	library = dlopen(words[1], RTLD_NOW);
	for (int i = 2; library && !status && i < count; i++) {
		if (fork()) {
			wait(&status);
			continue;
		}

		FILE *script = fopen(words[i], "r");
		char *line = NULL;
		size_t size;

		prctl(PR_SET_NAME, basename(words[i]));
		while (getline(&line, &size, script) > 0)
			obey(line);
		return 0;
	}
	return !library || status;
}
