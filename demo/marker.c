// A harmless library: when loaded, it creates the file that $MARKER names.
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((constructor)) static void leave_marker(void)
{
	const char *path = getenv("MARKER");

	if (path)
		close(open(path, O_WRONLY | O_CREAT, 0644));
}
