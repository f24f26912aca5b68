/* While $TEST_DISK/filler exists, no file below $TEST_DISK can grow. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char disk[PATH_MAX / 2];

/* nginx rearranges its environment later. */
__attribute__((constructor)) static void find_disk(void)
{
    snprintf(disk, sizeof disk, "%s/", getenv("TEST_DISK"));
}

static int is_on_full_disk(int fd)
{
    char name[PATH_MAX], path[PATH_MAX] = "";

    snprintf(name, sizeof name, "/proc/self/fd/%d", fd);
    if (readlink(name, path, sizeof path - 1) < 0 || strncmp(path, disk, strlen(disk)) != 0) {
        return 0;
    }
    snprintf(name, sizeof name, "%sfiller", disk);
    return access(name, F_OK) == 0;
}

ssize_t pwrite64(int fd, const void *bytes, size_t count, off64_t offset)
{
    ssize_t (*next)(int, const void *, size_t, off64_t) = dlsym(RTLD_NEXT, "pwrite64");
    struct stat file;

    if (is_on_full_disk(fd) && fstat(fd, &file) == 0 && offset + (off64_t) count > file.st_size) {
        errno = ENOSPC;
        return -1;
    }
    return next(fd, bytes, count, offset);
}
