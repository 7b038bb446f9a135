/* all.cuh - every kernel that arguments.h lists. */
#pragma once

#include "device/cuda/kernels/arrange.cuh"
#include "device/cuda/kernels/attention.cuh"
#include "device/cuda/kernels/few.cuh"
#include "device/cuda/kernels/many.cuh"
#include "device/cuda/kernels/probes.cuh"
