#include "base/shortage.h"

static _Thread_local bool noted;

void shortage_note(void)
{
    noted = true;
}

void shortage_forget(void)
{
    noted = false;
}

bool no_shortage(error *err)
{
    return !noted || (err && fail(err, "not enough memory"));
}
