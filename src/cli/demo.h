/* demo.h - finding the bundled models, beside the program or where it is installed. */
#pragma once

#include "base/files.h"

bool demo_find(file_path *found, const char *name, error *err);
