/* demo.h - where the bundled demo model is. */
#pragma once

#include "base/error.h"

/* In static storage. NULL if the file is missing. */
const char *demo_path(error *err);
