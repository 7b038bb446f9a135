/* absent.c - what stands in for this folder in a build without ggml. */
#include "device/backend.h"

const backend GGML_BACKEND = {.name = "ggml"};
