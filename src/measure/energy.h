/* energy.h - the energy that this machine uses over a stretch of time, where anything says.
 *
 * It reads RAPL, amdgpu's hwmon and NVML, or else only a command that prints watts. They see the whole of
 * their part, idle draw and other programs included. No part is counted twice, and a reading names the parts
 * that it lacks. $LAGOON_SYSFS stands in for /sys. */
#pragma once

#include "base/json.h"

typedef struct meter meter;

/* `command` may be NULL. NULL if there is nothing to read. */
meter *meter_start(const char *command);

/* Frees it, and returns {"joules", "seconds", "sources", "partial", "missing"}; or NULL for NULL, or if a
 * source failed on the way.
 */
json_object *meter_stop(meter *m);

/* Appends " (partial: without the CPU)" or the like, if the reading is. */
void energy_describe_gaps(buffer *out, json_object *reading);

/* As "energy", which is otherwise "not measured". Takes ownership. Returns the joules, or a negative number.
 */
double energy_put(json_object *into, json_object *reading);
