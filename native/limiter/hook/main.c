/* preload-hook LIST PATH...: an OCI createRuntime hook that keeps an image's own preloaded libraries.
 *
 * The runtime has mounted LIST, the driver's list of libraries to preload, at each PATH in the container. Where that
 * hides a list of the image, the hook mounts both lists in one file over it.
 *
 * It runs as the host's root, on an image that may be hostile. So it follows links only within the image, reads only a
 * small regular file, writes nothing into the image, and mounts only on a file that it has found to be LIST itself.
 * If it stops at any point, the container still has LIST.
 */
#include <err.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <linux/mount.h>
#include <linux/openat2.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "json.h"

enum { LONGEST_LIST = 16384, MOST_SECONDS = 10 };

struct container {
    int image; /* its root as the host sees it, without the container's mounts */
    int root;  /* the same with them */
    int mounts;
};

static int must(int result, const char *what) {
    if (result < 0)
        err(1, "%s", what);
    return result;
}

static char *joined(const char *directory, const char *name) {
    char *path;
    must(asprintf(&path, "%s/%s", directory, name), name);
    return path;
}

static char *text_of(FILE *file, const char *what) {
    char *text = NULL;
    must(file ? getdelim(&text, &(size_t){0}, 0, file) : -1, what);
    return text;
}

/* The hook runs before the container has left the host's root, so its own root is still found by the host's path. */
static struct container find_container(const char *state) {
    char bundle[PATH_MAX], root[PATH_MAX], process[32];
    const char *pid = json_member(state, "pid");
    if (!pid || !json_text(json_member(state, "bundle"), bundle, sizeof bundle))
        errx(1, "the container's state has no pid or no bundle");
    const char *config = text_of(fopen(joined(bundle, "config.json"), "r"), "config.json");
    if (!json_text(json_member(json_member(config, "root"), "path"), root, sizeof root))
        errx(1, "config.json has no root");
    const char *path = root[0] == '/' ? root : joined(bundle, root);
    /* A link such as /var/run would lead out of the container's mounts. */
    if (!(path = realpath(path, NULL)))
        err(1, "%s", root);
    snprintf(process, sizeof process, "/proc/%d", atoi(pid));
    return (struct container){
        .image = must(open(path, O_PATH | O_DIRECTORY), path),
        .root = must(open(joined(joined(process, "root"), path), O_PATH | O_DIRECTORY), process),
        .mounts = must(open(joined(process, "ns/mnt"), O_RDONLY), process),
    };
}

/* Only names the file: a device or a FIFO is not opened. */
static int find_within(int root, const char *path, uint64_t rules) {
    struct open_how how = {.flags = O_PATH, .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS | rules};
    return syscall(SYS_openat2, root, path, &how, sizeof how);
}

/* Its length, which is 0 if the image has none. The loader too reads no further than a zero byte. */
static size_t read_own_list(int image, const char *path, char list[LONGEST_LIST]) {
    struct stat file;
    char again[32];
    int found = find_within(image, path, RESOLVE_NO_XDEV);
    if (found < 0 || fstat(found, &file) != 0 || !S_ISREG(file.st_mode) || !file.st_size || file.st_size > LONGEST_LIST)
        return 0;
    snprintf(again, sizeof again, "/proc/self/fd/%d", found);
    int opened = must(open(again, O_RDONLY | O_NONBLOCK), path);
    return strnlen(list, must(read(opened, list, LONGEST_LIST), path));
}

/* -1 if something else is there, such as the file that this hook has mounted for another of the container's shares. */
static int find_mounted_list(int root, const char *path, const char *list) {
    struct stat ours, there;
    int found = find_within(root, path, 0);
    must(stat(list, &ours), list);
    if (found < 0 || fstat(found, &there) != 0)
        return -1;
    return there.st_dev == ours.st_dev && there.st_ino == ours.st_ino ? found : -1;
}

/* The mount is read-only before the container has it. Leaves the hook among the container's mounts. */
static bool mount_file(const char *path, const struct container *container, int target) {
    struct mount_attr attributes = {
        .attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC,
        .propagation = MS_PRIVATE,
    };
    int tree = syscall(SYS_open_tree, AT_FDCWD, path, OPEN_TREE_CLONE);
    return tree >= 0 && syscall(SYS_mount_setattr, tree, "", AT_EMPTY_PATH, &attributes, sizeof attributes) == 0 &&
           setns(container->mounts, CLONE_NEWNS) == 0 &&
           syscall(SYS_move_mount, tree, "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) == 0;
}

/* The file is made beside the driver's list, to get its SELinux label. Once unlinked, it ends with the container.
 * The limiter comes last, as it does after LD_PRELOAD, so that the image's libraries see the program's calls first.
 */
static void keep_own_list(const struct container *container, const char *list, const char *path) {
    char own[LONGEST_LIST];
    int length = read_own_list(container->image, path, own);
    int target = length ? find_mounted_list(container->root, path, list) : -1;
    if (target < 0)
        return;
    const char *ours = text_of(fopen(list, "r"), list);
    int hosts_mounts = must(open("/proc/self/ns/mnt", O_RDONLY), "the host's mounts");
    char *both = joined(dirname(strdup(list)), ".preload-XXXXXX");
    int file = must(mkstemp(both), both);
    bool is_whole = dprintf(file, "%.*s\n%s", length, own, ours) > 0 && fchmod(file, 0644) == 0;
    if (close(file) != 0 || !is_whole || !mount_file(both, container, target))
        warn("%s", path);
    must(setns(hosts_mounts, CLONE_NEWNS), "the host's mounts");
    unlink(both);
}

int main(int count, char **arguments) {
    alarm(MOST_SECONDS);
    struct container container = find_container(text_of(stdin, "the container's state"));
    for (int index = 2; index < count; index++)
        keep_own_list(&container, arguments[1], arguments[index]);
    return 0;
}
