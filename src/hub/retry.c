/* retry.c - exponential backoff. All times are in seconds. */
#include "hub/retry.h"

#include "base/clock.h"
#include "base/log.h"

#include <math.h>

#define FIRST_WAIT 0.2
#define LONGEST_WAIT 30.0
#define PATIENCE_SECONDS 900
#define PATIENCE_WITH_A_STRANGER 60

bool retry_after_waiting(retries *r, const web_reply *last, error *err)
{
    if (!last->is_transient)
        return false;
    r->has_reached_server |= last->status != 0;
    if (r->failures == 0)
        r->first_failure = clock_seconds();
    double spent = clock_seconds() - r->first_failure,
           left = (r->has_reached_server ? PATIENCE_SECONDS : PATIENCE_WITH_A_STRANGER) - spent;
    double wait = fmax(fmin(ldexp(FIRST_WAIT, r->failures), LONGEST_WAIT), last->retry_seconds);
    r->failures++;
    if (last->retry_seconds > fmax(left, 0))
        return fail(err, "%s; the server asks to be left alone for %.0f s", err->message,
                    last->retry_seconds);
    if (left <= 0)
        return fail(err, "%s; tried for %.0f s", err->message, spent);
    if (wait >= 1)
        log_warning("%s; trying again in %.0f s", err->message, wait);
    nanosleep(&(struct timespec){(time_t)wait, (long)(1e9 * fmod(wait, 1))}, NULL);
    return true;
}

const char *hub_token_advice(const char *token)
{
    return token ? "needs an HF_TOKEN that has access, which this one lacks"
                 : "needs an HF_TOKEN that has access, and none is set";
}
