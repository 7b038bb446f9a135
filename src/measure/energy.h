/* energy.h - the energy that this machine uses over a stretch of time, where anything says.
 *
 * It reads RAPL, amdgpu's hwmon and NVML, or else only a command that prints watts. They see the whole of
 * their part, idle draw and other programs included. No part is counted twice, and a reading names the parts
 * that it lacks. $LAGOON_SYSFS stands in for /sys.
 *
 * A meter owns a thread, which samples its sources. The command's thread starts and stops it. */
#pragma once

#include "base/json.h"

typedef struct meter meter;

/* `command` is a shell command that prints watts, or NULL for the machine's sensors. Returns NULL if there is
 * nothing to read. */
meter *meter_start(const char *command);

/* Frees the meter, and returns a reading that the caller owns: {"joules", "seconds", "sources", "partial",
 * "missing"}. NULL if `m` is, or if a source could not be read at the end. */
json_object *meter_stop(meter *m);

/* Appends " (partial: without the CPU)" or the like, if the reading lacks a part. */
void energy_describe_gaps(buffer *out, json_object *reading);

/* Puts the reading in `into` as "energy", and takes ownership of it. Returns its joules; for NULL it puts
 * "not measured", and returns a negative number. */
double energy_put(json_object *into, json_object *reading);
