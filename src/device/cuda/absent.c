/* A build without NVIDIA's compiler has no CUDA back end. */
#include "device/backend.h"

const backend CUDA_BACKEND = {"cuda"};
