/* watch.c - three signs of a change: the file's size and time, inotify, and a SIGBUS inside its mapping.
 *
 * The signal's handler and the inotify instance belong to the whole process. They are set up with the first
 * watch and taken down with the last, so a program that embeds the library gets its own handler back. */
#include "gguf/watch.h"

#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* The signal handler walks the list without a lock, so a watch is never freed or unlinked. One that is closed
 * stays there to be used again. */
struct watch {
    watch *next;
    _Atomic(char *) base; /* NULL while it is not in use */
    atomic_size_t size;
    atomic_bool changed;

    int descriptor;
    struct stat opened; /* the file as it was when the watch began */
    int writes;         /* a watch descriptor of `notices`, or -1 */
};

static _Atomic(watch *) watches;
static struct sigaction former_action;
static size_t page_size;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for all but the handler's reading */
static int watches_in_use;
/* The file's time misses a writer that sets it back, and inotify misses other machines and mappings. So both
 * are asked. One instance serves all files, since a user has few. */
static int notices = -1;

/* Puts zeros in place of the mapping from the faulting page on, and returns, so that the read is tried again.
 * A positive si_code means that the kernel raised the signal for a fault; otherwise a process sent it. */
static void on_bus_error(int number, siginfo_t *fault, void *context)
{
    (void)context;
    int saved_errno = errno;
    for (watch *w = watches; w && fault->si_code > 0; w = w->next) {
        char *base = w->base;
        size_t offset = (uintptr_t)fault->si_addr - (uintptr_t)base, start = offset - offset % page_size;
        if (!base || offset >= w->size)
            continue;
        w->changed = true;
        if (mmap(base + start, w->size - start, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
            MAP_FAILED) {
            errno = saved_errno;
            return;
        }
    }
    /* It is not ours. A fault happens again by itself under the former handler, but a sent signal does
     * not. */
    sigaction(SIGBUS, &former_action, NULL);
    if (fault->si_code <= 0)
        raise(number);
}

static void start_watching(void)
{
    page_size = (size_t)sysconf(_SC_PAGESIZE);
    notices = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO},
              &former_action);
}

/* A handler that the program has set since then stays. */
static void stop_watching(void)
{
    struct sigaction current;
    if (sigaction(SIGBUS, NULL, &current) == 0 && current.sa_sigaction == on_bus_error)
        sigaction(SIGBUS, &former_action, NULL);
    if (notices >= 0)
        close(notices);
    notices = -1;
}

/* With the lock held. */
static void read_notices(void)
{
    struct inotify_event notice; /* those of a file have no name after them */
    while (notices >= 0 && read(notices, &notice, sizeof notice) == sizeof notice)
        for (watch *w = watches; w; w = w->next)
            if (w->base && w->writes == notice.wd && (notice.mask & IN_MODIFY))
                w->changed = true;
}

/* With the lock held. A watch is whole before it is linked, since the handler may see it at once. */
static watch *unused_watch(void)
{
    watch *w = watches;
    while (w && w->base)
        w = w->next;
    if (w)
        return w;
    w = calloc(1, sizeof *w);
    if (w) {
        w->next = watches;
        watches = w;
    }
    return w;
}

watch *watch_open(int descriptor, void *mapping, size_t size)
{
    char path[40];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    pthread_mutex_lock(&lock);
    watch *w = unused_watch();
    if (w) {
        if (watches_in_use == 0)
            start_watching();
        watches_in_use++;
        read_notices(); /* earlier writes to the same file are not this watch's concern */
        w->descriptor = descriptor;
        w->writes = notices < 0 ? -1 : inotify_add_watch(notices, path, IN_MODIFY);
        w->changed = fstat(descriptor, &w->opened) != 0 || (size_t)w->opened.st_size != size;
        w->size = size;
        w->base = mapping; /* last, since it shows the watch to the handler */
    }
    pthread_mutex_unlock(&lock);
    return w;
}

void watch_close(watch *w)
{
    if (!w)
        return;
    pthread_mutex_lock(&lock);
    assert(w->base && watches_in_use > 0);
    w->base = NULL;
    bool is_shared = false; /* a file that is open twice has one watch descriptor */
    for (const watch *other = watches; other; other = other->next)
        is_shared |= other->base && other->writes == w->writes;
    if (w->writes >= 0 && !is_shared)
        inotify_rm_watch(notices, w->writes);
    watches_in_use--;
    if (watches_in_use == 0)
        stop_watching();
    pthread_mutex_unlock(&lock);
}

bool watch_saw_change(watch *w)
{
    struct stat now;
    if (fstat(w->descriptor, &now) != 0 || now.st_size != w->opened.st_size ||
        now.st_mtim.tv_sec != w->opened.st_mtim.tv_sec || now.st_mtim.tv_nsec != w->opened.st_mtim.tv_nsec)
        w->changed = true;
    pthread_mutex_lock(&lock);
    read_notices();
    pthread_mutex_unlock(&lock);
    return w->changed;
}
