/* clock.h - time for measuring intervals, on any thread. */
#pragma once

#include <time.h>

/* Since an arbitrary moment. Setting the date does not move it. */
static inline double clock_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
