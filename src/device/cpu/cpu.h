/* cpu.h - the device that runs a model on this machine's cores. */
#pragma once

#include "base/pool.h"
#include "device/device.h"
#include "plan/footprint.h"

/* Refuses, by name, a tensor whose type has no kernel. */
bool cpu_check_types(const gguf *file, const kernels *k, error *err);

/* Borrows the model, the kernels and the pool, which must have c->threads threads. */
device *cpu_open(const model *m, const kernels *k, pool *threads, const capacity *c, error *err);
