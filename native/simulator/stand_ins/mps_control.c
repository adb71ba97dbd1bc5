/* A stand-in for nvidia-cuda-mps-control, as quiet about bad commands as the real one.
 *
 * It adds what driver 550 cannot show without a GPU: multi-user mode (-M), and the command `attach`, which plays a
 * CUDA client for as long as its connection lasts. Its wire format is its own: one line each way.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum { MAX_DEVICES = 32, MAX_DIRECTORY = 87, MAX_LINE = 512, MAX_CONNECTIONS = 64, LISTENERS = 2 };
static const char *const SOCKETS[LISTENERS] = {"control_privileged", "control"};

struct peer {
    uid_t uid;
    bool privileged, attached;
};

static struct pollfd connections[MAX_CONNECTIONS];
static struct peer peers[MAX_CONNECTIONS];
static const char *directory;
static bool multi_user, quitting;
static double thread_percentage = 100;
static unsigned long limits_mib[MAX_DEVICES];

static struct sockaddr_un path_of(const char *name) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%.87s/%s", directory, name);
    return address;
}

/* One server runs at a time, for one user. */
static bool must_wait(const struct peer *peer) {
    for (unsigned i = LISTENERS; i < MAX_CONNECTIONS; i++)
        if (!multi_user && peers[i].attached && peers[i].uid != peer->uid)
            return true;
    return false;
}

/* A device given by UUID clears the limit of device 0, and any unit but G counts as M. */
static void set_limit(const char *device, const char *value) {
    char *unit;
    unsigned long amount = strtoul(value, &unit, 10), ordinal = strtoul(device, NULL, 10);
    if (ordinal < MAX_DEVICES)
        limits_mib[ordinal] = device[0] > '9' ? 0 : *unit == 'G' ? amount * 1024 : amount;
}

static void answer(struct peer *peer, const char *line, char reply[MAX_LINE]) {
    char verb[64] = "", first[64] = "", second[64] = "";
    sscanf(line, "%63s %63s %63s", verb, first, second);
    bool changes = strncmp(verb, "set_", 4) == 0 || strcmp(verb, "quit") == 0;
    if (changes && !peer->privileged) {
        snprintf(reply, MAX_LINE, "Insufficient privileges for UID %u.", peer->uid);
    } else if (strcmp(verb + 1, "et_default_active_thread_percentage") == 0) {
        if (changes && atof(first) > 0 && atof(first) <= 100)
            thread_percentage = atof(first);
        snprintf(reply, MAX_LINE, "%.1f", thread_percentage);
    } else if (strcmp(verb, "set_default_device_pinned_mem_limit") == 0) {
        set_limit(first, second);
    } else if (strcmp(verb, "get_default_device_pinned_mem_limit") == 0) {
        unsigned long ordinal = strtoul(first, NULL, 10), mib = ordinal < MAX_DEVICES ? limits_mib[ordinal] : 0;
        if (mib)
            snprintf(reply, MAX_LINE, "%lu%c", mib < 1024 ? mib : mib / 1024, mib < 1024 ? 'M' : 'G');
    } else if (strcmp(verb, "attach") == 0) {
        peer->attached = !must_wait(peer);
        snprintf(reply, MAX_LINE, "%s", peer->attached ? "attached" : "waiting for another user's server");
    } else if (strcmp(verb, "quit") == 0) {
        quitting = true;
    } else if (strcmp(verb, "get_server_list") != 0) {
        snprintf(reply, MAX_LINE, "Unknown command \"%s\"", verb);
    }
}

static void admit(unsigned listener) {
    int fd = accept(connections[listener].fd, NULL, NULL);
    struct ucred user;
    unsigned slot = LISTENERS;
    while (slot < MAX_CONNECTIONS && connections[slot].fd >= 0)
        slot++;
    if (slot == MAX_CONNECTIONS || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &user, &(socklen_t){sizeof user}) != 0) {
        close(fd);
        return;
    }
    connections[slot] = (struct pollfd){.fd = fd, .events = POLLIN};
    peers[slot] = (struct peer){.uid = user.uid, .privileged = listener == 0};
}

static void serve(unsigned slot) {
    char line[MAX_LINE] = "", reply[MAX_LINE] = "";
    if (recv(connections[slot].fd, line, sizeof line - 1, 0) > 0) {
        answer(&peers[slot], line, reply);
        send(connections[slot].fd, reply, strlen(reply) + 1, MSG_NOSIGNAL);
    } else {
        close(connections[slot].fd);
        connections[slot].fd = -1;
        peers[slot].attached = false;
    }
}

static int run_daemon(bool detach) {
    int lock = open(path_of("control_lock").sun_path, O_CREAT | O_RDWR, 0666);
    if (lock < 0 || flock(lock, LOCK_EX | LOCK_NB) != 0) {
        fputs(lock < 0 ? "Cannot use the pipe directory\n" : "An instance of this daemon is already running\n", stderr);
        return 1;
    }
    for (unsigned i = 0; i < MAX_CONNECTIONS; i++)
        connections[i] = (struct pollfd){i < LISTENERS ? socket(AF_UNIX, SOCK_SEQPACKET, 0) : -1, POLLIN, 0};
    for (unsigned i = 0; i < LISTENERS; i++) {
        struct sockaddr_un address = path_of(SOCKETS[i]);
        unlink(address.sun_path);
        if (bind(connections[i].fd, (struct sockaddr *)&address, sizeof address) != 0 ||
            chmod(address.sun_path, i == 0 ? 0755 : 0666) != 0 || listen(connections[i].fd, 16) != 0) {
            perror(address.sun_path);
            return 1;
        }
    }
    if (detach && daemon(1, 0) != 0)
        return 1;
    while (!quitting && poll(connections, MAX_CONNECTIONS, -1) >= 0)
        for (unsigned i = MAX_CONNECTIONS; i-- > 0;)
            if (connections[i].revents)
                (i < LISTENERS ? admit : serve)(i);
    return 0;
}

static int run_commands(void) {
    int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    bool connected = false;
    for (unsigned i = 0; i < LISTENERS && !connected; i++) {
        struct sockaddr_un address = path_of(SOCKETS[i]);
        connected = connect(fd, (struct sockaddr *)&address, sizeof address) == 0;
    }
    if (!connected) {
        fputs("Cannot find MPS control daemon process\n", stderr);
        return 1;
    }
    char line[MAX_LINE], reply[MAX_LINE];
    while (fgets(line, sizeof line, stdin)) {
        if (send(fd, line, strlen(line), MSG_NOSIGNAL) < 0 || recv(fd, reply, sizeof reply, 0) <= 0)
            return 1;
        if (reply[0])
            puts(reply);
        fflush(stdout);
    }
    return 0;
}

int main(int count, char **arguments) {
    bool detach = false, foreground = false;
    for (int i = 1; i < count; i++) {
        detach |= strcmp(arguments[i], "-d") == 0;
        foreground |= strcmp(arguments[i], "-f") == 0;
        multi_user |= strcmp(arguments[i], "-M") == 0;
    }
    directory = getenv("CUDA_MPS_PIPE_DIRECTORY");
    if (!directory)
        directory = "/tmp/nvidia-mps";
    if (strlen(directory) > MAX_DIRECTORY) {
        fputs("The pipe directory's path is too long\n", stderr);
        return 1;
    }
    return detach || foreground ? run_daemon(detach) : run_commands();
}
