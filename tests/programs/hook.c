// A stand-in for hooks: does the steps that its arguments name, and fails at the first error.
// A trailing "configure ROOTFS" is passed over, so that it can be run as nvidia-container-cli.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/ptrace.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define CLONE_TREE 1
#define CREATE_FILESYSTEM 6
#define EMPTY_SOURCE 4
#define NEW_NAMESPACES (CLONE_NEWNS | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWPID | CLONE_NEWNET)

static char **words;
static int at = AT_FDCWD; // where relative names start

static long checked(long result)
{
	if (result < 0)
		err(1, "%s", *words);
	return result;
}

static void wait_for(pid_t child)
{
	int status;

	checked(waitpid(child, &status, 0));
	if (status)
		exit(1);
}

// The child takes the steps up to the next "exit", and the parent those after it.
static void split(int flags)
{
	pid_t child = checked(syscall(SYS_clone, flags | SIGCHLD, 0, 0, 0, 0));

	if (!child)
		return;
	wait_for(child);
	while (words[1] && strcmp(*words, "exit"))
		words++;
}

static void join_container(void)
{
	char state[4096] = {}, path[64];

	checked(read(0, state, sizeof(state) - 1));
	snprintf(path, sizeof(path), "/proc/%d/ns/mnt", atoi(strstr(state, "\"pid\":") + 6));
	checked(setns(checked(open(path, O_RDONLY)), CLONE_NEWNS));
}

static int new_filesystem(const char *type)
{
	int context = checked(syscall(SYS_fsopen, type, 0));

	checked(syscall(SYS_fsconfig, context, CREATE_FILESYSTEM, 0, 0, 0));
	return checked(syscall(SYS_fsmount, context, 0, 0));
}

static int copy_to_memory(const char *path, int seals)
{
	int file = checked(open(path, O_RDONLY));
	int copy = checked(memfd_create("runc_cloned:ldconfig", MFD_ALLOW_SEALING));

	checked(sendfile(copy, file, NULL, 1 << 30));
	checked(fchmod(copy, 0511));
	checked(fcntl(copy, F_ADD_SEALS, seals));
	return copy;
}

static int trace_own_child(void)
{
	pid_t child = checked(fork());

	if (!child)
		pause();
	checked(ptrace(PTRACE_SEIZE, child, 0, 0));
	kill(child, SIGKILL);
	return waitpid(child, NULL, 0);
}

// Leaves a process that waits for a writer of the FIFO.
static int leave_behind(const char *fifo)
{
	if (checked(fork()))
		return 0;
	close_range(0, ~0U, 0);
	_exit(open(fifo, O_RDONLY) < 0);
}

static int pivot(const char *root)
{
	checked(chdir(root));
	checked(syscall(SYS_pivot_root, ".", "."));
	checked(mount("", ".", "", MS_REC | MS_SLAVE, NULL));
	checked(umount2(".", MNT_DETACH));
	return chdir("/");
}

static int run_copy(void)
{
	for (char **word = words; *word; word++)
		if (!strcmp(*word, "configure"))
			*word = NULL;
	return fexecve(50, words + 1, (char *[]){ NULL });
}

static void *take_steps(void *unused);

static int in_thread(void)
{
	pthread_t thread;

	words++;
	pthread_create(&thread, NULL, take_steps, NULL);
	return pthread_join(thread, NULL);
}

#define STEP(name, count, action)      \
	if (!strcmp(*words, name)) {   \
		checked((action));     \
		words += 1 + count;    \
		continue;              \
	}

static void *take_steps(void *unused)
{
	while (*words) {
		char *a = words[1], *b = a ? words[2] : NULL;

		STEP("configure", 1, 0)
		STEP("exit", 0, (exit(0), 0))
		STEP("fork", 0, (split(0), 0))
		STEP("isolate", 0, (split(NEW_NAMESPACES), 0))
		STEP("thread", 0, in_thread())
		STEP("join", 0, (join_container(), 0))
		STEP("pivot", 1, pivot(a))
		STEP("chroot", 1, chroot(a))
		STEP("at", 1, at = open(a, O_PATH))
		STEP("hold", 2, dup2(checked(open(b, O_PATH)), atoi(a)))
		STEP("read", 1, openat(at, a, O_RDONLY))
		STEP("create", 1, openat(at, a, O_WRONLY | O_CREAT, 0755))
		STEP("mkdir", 1, mkdirat(at, a, 0755))
		STEP("mkfifo", 1, mkfifoat(at, a, 0644))
		STEP("symlink", 2, symlinkat(a, at, b))
		STEP("link", 2, linkat(at, a, at, b, 0))
		STEP("rename", 2, renameat(at, a, at, b))
		STEP("remove", 1, unlinkat(at, a, 0))
		STEP("chmod", 1, fchmodat(at, a, 0755, 0))
		STEP("fchmod", 1, fchmod(checked(openat(at, a, O_RDONLY)), 0644))
		STEP("chown", 1, fchownat(at, a, 0, 0, 0))
		STEP("truncate", 1, truncate(a, 0))
		STEP("mount", 2, mount(a, b, a, 0, NULL))
		STEP("bind", 2, mount(a, b, "", MS_BIND | MS_RDONLY | MS_PRIVATE, NULL))
		STEP("rbind", 2, mount(a, b, "", MS_BIND | MS_REC, NULL))
		STEP("move", 2, mount(a, b, "", MS_MOVE, NULL))
		STEP("remount", 1, mount(NULL, a, NULL, MS_BIND | MS_REMOUNT | MS_RDONLY, NULL))
		STEP("unmount", 1, umount2(a, MNT_DETACH))
		STEP("detached", 1, at = new_filesystem(a))
		STEP("attach", 2, syscall(SYS_move_mount, new_filesystem(a), "", at, b, EMPTY_SOURCE))
		STEP("graft", 2,
		     syscall(SYS_move_mount, checked(syscall(SYS_open_tree, at, a, CLONE_TREE)), "", at, b, EMPTY_SOURCE))
		STEP("map", 1, (long)mmap(NULL, 1, PROT_READ, MAP_SHARED, open(a, O_RDONLY), 0))
		STEP("mprotect", 1, mprotect(mmap(NULL, 1, PROT_READ, MAP_PRIVATE, open(a, O_RDONLY), 0), 1, PROT_EXEC))
		STEP("socket", 1, socket(atoi(a), SOCK_STREAM | SOCK_CLOEXEC, 0))
		STEP("ptrace", 0, trace_own_child())
		STEP("leave", 1, leave_behind(a))
		STEP("sealed", 1, dup2(copy_to_memory(a, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK), 50))
		STEP("unsealed", 1, dup2(copy_to_memory(a, 0), 50))
		STEP("fexec", 0, run_copy())
		STEP("exec", 0, execv(a, words + 1))
		errx(2, "no step is called %s", *words);
	}
	exit(0);
}

int main(int count, char **arguments)
{
	words = arguments + 1;
	take_steps(NULL);
}
