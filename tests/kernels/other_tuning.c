/* The link puts this in, so that a check runs the kernels that are tuned for the processors that this one is
 * not. */
#include <stdbool.h>

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */
bool __real_x86_is_zen5(void);
bool __wrap_x86_is_zen5(void);

bool __wrap_x86_is_zen5(void)
{
    return !__real_x86_is_zen5();
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */
