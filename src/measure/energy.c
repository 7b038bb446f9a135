/* energy.c - finding the sources, and sampling them four times a second.
 *
 * A source is a counter of energy, whose differences are summed, or a reading of power, which is integrated
 * by the trapezoid rule. A failed reading is NaN. */
#include "measure/energy.h"

#include "base/clock.h"
#include "base/dynamic.h"
#include "base/files.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/numbers.h"

#include <glob.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#define MAX_SOURCES 32
/* Far sooner than any counter wraps twice. */
#define PERIOD_NANOSECONDS 250000000

typedef enum {
    COUNTER_FILE,  /* RAPL's, in microjoules */
    POWER_FILE,    /* hwmon's, in microwatts */
    NVML_COUNTER,  /* in millijoules */
    POWER_COMMAND, /* prints watts */
} source_kind;

typedef struct {
    source_kind kind;
    file_path name;     /* the file, the command, or a GPU's label */
    void *gpu;          /* NVML's handle */
    double range;       /* in joules, at which a counter wraps */
    double first, last; /* readings, as read_source gives them */
    double last_time;   /* by clock_seconds */
    double joules;      /* so far */
    int samples;
} source;

struct meter {
    source sources[MAX_SOURCES]; /* only the thread touches them while it runs */
    int count;
    json_object *missing; /* an array that names the parts which cannot be read */
    int (*read_gpu)(void *gpu, unsigned long long *millijoules);
    double started;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    bool stopping; /* under `lock` */
};

/* The number that the stream starts with. NaN if there is none, it is negative, or the stream is NULL. */
static double number_from(FILE *stream)
{
    char line[128], *end = line;
    double value = stream && fgets(line, sizeof line, stream) ? strtod(line, &end) : NAN;
    return end == line || value < 0 ? NAN : value;
}

static double millionths_in(const char *path)
{
    FILE *file = fopen(path, "re");
    double value = number_from(file) / 1e6;
    if (file)
        fclose(file);
    return value;
}

/* Joules from a counter, and otherwise watts. */
static double read_source(const meter *m, const source *s)
{
    unsigned long long millijoules;
    if (s->kind == NVML_COUNTER)
        return m->read_gpu && m->read_gpu(s->gpu, &millijoules) == 0 ? (double)millijoules / 1e3 : NAN;
    if (s->kind != POWER_COMMAND)
        return millionths_in(s->name.text);
    FILE *output = popen(s->name.text, "re"); /* NOLINT(cert-env33-c): the user gave it as a shell command */
    double watts = number_from(output);
    return output && pclose(output) == 0 ? watts : NAN;
}

/* Takes its first reading. False, and it is left out, if that fails. */
static bool add_source(meter *m, source s)
{
    s.first = s.last = read_source(m, &s);
    s.last_time = clock_seconds();
    if (isnan(s.last) || m->count == MAX_SOURCES)
        return false;
    m->sources[m->count++] = s;
    return true;
}

static void note_missing(meter *m, const char *part)
{
    for (size_t i = 0; i < json_length(m->missing); i++)
        if (span_is(json_text(json_at(m->missing, i)), part))
            return;
    json_push(m->missing, json_new_string(part));
}

static bool file_starts_with(const char *folder, const char *file, const char *start)
{
    buffer name = {0};
    buffer_read_file(&name, path_format("%s/%s", folder, file).text, MIB, &(error){0});
    bool starts = span_starts_with(buffer_span(&name), span_of(start));
    buffer_free(&name);
    return starts;
}

static void find_folders(const char *pattern, glob_t *found)
{
    *found = (glob_t){0};
    glob(path_format("%s/class/%s", machine_sysfs(), pattern).text, 0, NULL, found);
}

/* A package includes its cores, and the platform's zone includes the packages; neither may count twice.
 * Returns how many packages it can read, and sets *lacks_one if there is one that it cannot. */
static int find_rapl_zones(meter *m, bool *lacks_one)
{
    glob_t found;
    int packages = 0;
    find_folders("powercap/intel-rapl:*", &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *folder = found.gl_pathv[i];
        bool is_package = file_starts_with(folder, "name", "package");
        if (!is_package && !file_starts_with(folder, "name", "dram"))
            continue;
        bool added = add_source(
            m, (source){COUNTER_FILE, path_format("%s/energy_uj", folder),
                        .range = millionths_in(path_format("%s/max_energy_range_uj", folder).text)});
        if (is_package && added)
            packages++;
        else if (is_package)
            *lacks_one = true;
        else if (!added)
            note_missing(m, "the memory");
    }
    globfree(&found);
    return packages;
}

/* An APU's sensor covers its whole package, the CPU included, so it is left out if RAPL has a package. An APU
 * is known by its northbridge voltage, which the driver gives to no other GPU. Returns whether it added an
 * APU. */
static bool find_amd_gpus(meter *m, bool has_package)
{
    glob_t found;
    bool has_apu = false;
    find_folders("hwmon/hwmon*", &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *folder = found.gl_pathv[i];
        bool is_apu = file_starts_with(folder, "in1_label", "vddnb");
        if (!file_starts_with(folder, "name", "amdgpu") || (is_apu && has_package))
            continue;
        file_path average = path_format("%s/power1_average", folder);
        if (add_source(m, (source){POWER_FILE, isnan(millionths_in(average.text))
                                                   ? path_format("%s/power1_input", folder)
                                                   : average}))
            has_apu |= is_apu;
        else
            note_missing(m, "an AMD GPU");
    }
    globfree(&found);
    return has_apu;
}

static void find_files(meter *m)
{
    bool lacks_package = false;
    int packages = find_rapl_zones(m, &lacks_package);
    bool has_apu = find_amd_gpus(m, packages > 0);
    if (!has_apu && (packages == 0 || lacks_package))
        note_missing(m, packages ? "one of the CPUs" : "the CPU");
}

/* NVML comes with the driver, so it is looked for at run time. */
static void find_nvidia_gpus(meter *m)
{
    int (*start)(void), (*find)(unsigned index, void **gpu);
    void *library = dlopen("libnvidia-ml.so.1", RTLD_LAZY), *gpu;
    if (!library)
        return;
    dynamic_look_up(library, "nvmlDeviceGetTotalEnergyConsumption", &m->read_gpu);
    if (!dynamic_look_up(library, "nvmlInit_v2", &start) ||
        !dynamic_look_up(library, "nvmlDeviceGetHandleByIndex_v2", &find) || start() != 0)
        return;
    for (unsigned i = 0; i < MAX_SOURCES && find(i, &gpu) == 0; i++)
        if (!add_source(m, (source){NVML_COUNTER, path_format("NVML GPU %u", i), gpu}))
            note_missing(m, "an NVIDIA GPU");
}

/* A reading that fails is passed over, unless it is the last: that makes the source's total NaN. */
static void sample(meter *m, bool is_last)
{
    for (source *s = m->sources; s < m->sources + m->count; s++) {
        double value = read_source(m, s), now = clock_seconds();
        if (isnan(value) && !is_last)
            continue;
        if (s->kind == POWER_FILE || s->kind == POWER_COMMAND)
            s->joules += (s->last + value) / 2 * (now - s->last_time);
        else
            s->joules += value - s->last + (value < s->last ? s->range : 0);
        s->last = value;
        s->last_time = now;
        s->samples++;
    }
}

static void *keep_sampling(void *argument)
{
    meter *m = argument;
    pthread_mutex_lock(&m->lock);
    while (!m->stopping) {
        struct timespec next;
        clock_gettime(CLOCK_REALTIME, &next);
        next.tv_sec += (next.tv_nsec + PERIOD_NANOSECONDS) / 1000000000;
        next.tv_nsec = (next.tv_nsec + PERIOD_NANOSECONDS) % 1000000000;
        if (pthread_cond_timedwait(&m->wake, &m->lock, &next) != 0)
            sample(m, false);
    }
    pthread_mutex_unlock(&m->lock);
    return NULL;
}

meter *meter_start(const char *command)
{
    meter *m = calloc(1, sizeof *m);
    if (!m)
        return NULL;
    m->missing = json_new_array();
    if (command) {
        add_source(m, (source){POWER_COMMAND, path_format("%s", command)});
    } else {
        find_files(m);
        find_nvidia_gpus(m);
    }
    if (command && m->count == 0)
        log_warning("the meter's command failed, or did not print a number of watts");
    m->started = clock_seconds();
    pthread_mutex_init(&m->lock, NULL);
    pthread_cond_init(&m->wake, NULL);
    if (m->count && pthread_create(&m->thread, NULL, keep_sampling, m) == 0)
        return m;
    json_object_put(m->missing);
    free(m);
    return NULL;
}

json_object *meter_stop(meter *m)
{
    if (!m)
        return NULL;
    pthread_mutex_lock(&m->lock);
    m->stopping = true;
    pthread_cond_signal(&m->wake);
    pthread_mutex_unlock(&m->lock);
    pthread_join(m->thread, NULL);
    sample(m, true);
    double total = 0;
    json_object *reading = json_new_object(), *sources = json_put_array(reading, "sources");
    for (const source *s = m->sources; s < m->sources + m->count; s++) {
        json_object *entry = json_push_object(sources);
        json_put_string(entry, "name", s->name.text);
        json_put_real(entry, "joules", s->joules);
        json_put_real(entry, "first_reading", s->first);
        json_put_real(entry, "last_reading", s->last);
        json_put_integer(entry, "samples", s->samples);
        total += s->joules;
    }
    json_put_real(reading, "joules", total);
    json_put_bool(reading, "partial", json_length(m->missing) > 0);
    json_put(reading, "missing", m->missing);
    json_put_real(reading, "seconds", clock_seconds() - m->started);
    free(m);
    if (total >= 0) /* which NaN is not */
        return reading;
    json_object_put(reading);
    return NULL;
}

void energy_describe_gaps(buffer *out, json_object *reading)
{
    json_object *missing = json_get(reading, "missing");
    for (size_t i = 0; i < json_length(missing); i++)
        buffer_printf(out, "%s%s", i ? " and " : " (partial: without ", json_text(json_at(missing, i)).data);
    buffer_puts(out, json_length(missing) ? ")" : "");
}

double energy_put(json_object *into, json_object *reading)
{
    double joules = reading ? json_object_get_double(json_get(reading, "joules")) : -1;
    json_put(into, "energy", reading ? reading : json_new_string("not measured"));
    return joules;
}
