#include "base/log.h"

#include "base/clock.h"
#include "base/output.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static log_level current_level = LOG_WARNINGS;
static FILE *copy;

void log_set_level(log_level level)
{
    current_level = level;
}

bool log_copy_to(const char *path, error *err)
{
    if (!output_may_append(path, err) || !output_protect(path, err))
        return false;
    if (copy)
        fclose(copy);
    copy = fopen(path, "ae");
    if (!copy)
        return fail(err, "%s: %s", path, strerror(errno));
    setvbuf(copy, NULL, _IOLBF, 0);
    return true;
}

/* Each stream gets the line in one call, so that two threads' lines do not mix. */
__attribute__((format(printf, 2, 0))) static void write_line(const char *prefix, const char *format,
                                                             va_list args)
{
    error line;
    vsnprintf(line.message, sizeof line.message, format, args);
    error_set(&line, "%s", line.message); /* keeps it to one line */
    fprintf(stderr, "%s%s\n", prefix, line.message);
    if (copy)
        fprintf(copy, "%s%s\n", prefix, line.message);
}

void log_info(const char *format, ...)
{
    if (current_level < LOG_EVERYTHING)
        return;
    va_list args;
    va_start(args, format);
    write_line("", format, args);
    va_end(args);
}

void log_warning(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    write_line("warning: ", format, args);
    va_end(args);
}

progress progress_start(const char *label)
{
    return (progress){.label = label, .started = clock_seconds()};
}

void progress_update(progress *p, double fraction)
{
    bool terminal = isatty(STDERR_FILENO);
    double now = clock_seconds(), interval = terminal ? 0.1 : 5;
    if (current_level < LOG_EVERYTHING || now - p->started < 1 ||
        (p->shown && now - p->last_shown < interval))
        return;
    fprintf(stderr, terminal ? "\r%s: %.0f%%" : "%s: %.0f%%\n", p->label, 100 * fraction);
    p->last_shown = now;
    p->shown = true;
}

void progress_end(progress *p)
{
    if (p->shown)
        fprintf(stderr, "%s%s: %.1f s\n", isatty(STDERR_FILENO) ? "\r" : "", p->label,
                clock_seconds() - p->started);
}
