/* faults.c - makes the Nth allocation or write of the program's own code fail. The linker routes the calls
 * here.
 *
 * $LAGOON_FAULT names a file that holds a `fault`. It is mapped, so a test can arm a server again and again.
 */
#include <errno.h>
#include <fcntl.h>
#include <json-c/json.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

typedef enum { ONE_ALLOCATION, ONE_WRITE, FULL_DISK, KILL_AT_WRITE } fault_kind;

typedef struct {
    atomic_int kind;
    atomic_int countdown; /* the call that takes it from 1 to 0 fails */
} fault;

static fault *armed;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses) */
#define WRAP(is_due, type, name, failure, parameters, arguments)                                             \
    type __real_##name parameters;                                                                           \
    type __wrap_##name parameters;                                                                           \
    type __wrap_##name parameters                                                                            \
    {                                                                                                        \
        return is_due ? failure : __real_##name arguments;                                                   \
    }

static bool allocation_fails(void)
{
    if (!armed || armed->kind != ONE_ALLOCATION || atomic_fetch_sub(&armed->countdown, 1) != 1)
        return false;
    errno = ENOMEM;
    return true;
}

static bool write_fails(void)
{
    if (!armed || armed->kind == ONE_ALLOCATION)
        return false;
    int left = atomic_fetch_sub(&armed->countdown, 1);
    if (left != 1 && (left > 1 || armed->kind != FULL_DISK))
        return false;
    if (armed->kind == KILL_AT_WRITE)
        raise(SIGKILL);
    errno = ENOSPC;
    return true;
}

WRAP(allocation_fails(), void *, malloc, NULL, (size_t size), (size))
WRAP(allocation_fails(), void *, calloc, NULL, (size_t count, size_t size), (count, size))
WRAP(allocation_fails(), void *, realloc, NULL, (void *old, size_t size), (old, size))
WRAP(allocation_fails(), void *, aligned_alloc, NULL, (size_t alignment, size_t size), (alignment, size))
WRAP(allocation_fails(), char *, strdup, NULL, (const char *text), (text))
WRAP(allocation_fails(), int, vasprintf, -1, (char **out, const char *format, va_list list),
     (out, format, list))
WRAP(allocation_fails(), void *, mmap, MAP_FAILED,
     (void *at, size_t size, int access, int flags, int file, off_t offset),
     (at, size, access, flags, file, offset))
WRAP(allocation_fails(), int, pthread_create, EAGAIN,
     (pthread_t * thread, const pthread_attr_t *how, void *(*run)(void *), void *argument),
     (thread, how, run, argument))
WRAP(allocation_fails(), json_object *, json_object_new_object, NULL, (void), ())
WRAP(allocation_fails(), json_object *, json_object_new_array, NULL, (void), ())
WRAP(allocation_fails(), json_object *, json_object_new_string_len, NULL, (const char *text, int size),
     (text, size))
WRAP(allocation_fails(), json_object *, json_object_new_int64, NULL, (int64_t number), (number))

WRAP(fileno(to) > STDERR_FILENO && write_fails(), size_t, fwrite, 0,
     (const void *data, size_t size, size_t count, FILE *to), (data, size, count, to))
WRAP(write_fails(), ssize_t, pwrite, -1, (int file, const void *data, size_t size, off_t offset),
     (file, data, size, offset))
WRAP(write_fails(), int, fsync, -1, (int file), (file))
WRAP(write_fails(), int, rename, -1, (const char *from, const char *to), (from, to))
WRAP(write_fails(), int, symlink, -1, (const char *target, const char *name), (target, name))

__attribute__((constructor)) static void arm(void)
{
    const char *path = getenv("LAGOON_FAULT");
    int file = path ? open(path, O_RDWR) : -1;
    if (file < 0)
        return;
    armed = __real_mmap(NULL, sizeof *armed, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses) */
