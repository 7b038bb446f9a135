/* absent.c - stands in for this folder in a build without NVIDIA's compiler: a back end
 * that has only a name. */
#include "device/backend.h"

const backend CUDA_BACKEND = {"cuda"};
