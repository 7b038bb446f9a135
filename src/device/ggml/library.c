/* library.c - finding ggml's libraries and their functions.
 *
 * cmake/ggml.cmake describes the ggml whose headers we were built with:
 *   GGML_SUFFIX          how its libraries' names end, such as ".so.1"; no others are loaded
 *   GGML_PLUGINS         the folder of its plug-ins, unless they are beside the libraries
 *   GGML_HAS_PREC_CALLS  whether it has ggml_prec_set_acc, which replaced a setter for each operation
 * The dynamic loader finds the base library, by the program's RPATH or in the system's folders. */
#include "device/ggml/library.h"

#include "base/dynamic.h"
#include "base/files.h"

#include <assert.h>
#include <glob.h>
#include <pthread.h>
#include <string.h>

#if GGML_HAS_PREC_CALLS
#define PRECISION_SETTER "ggml_prec_set_acc"
static __typeof__(ggml_prec_set_acc) *set_precision;
#else
#define PRECISION_SETTER "ggml_flash_attn_ext_set_prec"
static __typeof__(ggml_flash_attn_ext_set_prec) *set_precision;
#endif

ggml_library ggml;
static file_path folder; /* of the libraries */
static error obstacle;   /* why they did not load; else empty */

static bool fail_to_load(error *err)
{
    const char *cause = dlerror();
    bool is_system_old = strstr(cause, "version `GLIBC") != NULL; /* or GLIBCXX, the C++ library's */
    return fail(err, "ggml does not load (%s); %s", cause,
                is_system_old ? "it is for a newer system, so build Lagoon here with `make GGML=fetch`"
                              : "install it, as with `sudo apt install libgomp1 libstdc++6 libvulkan1`");
}

/* libggml may name back ends as its dependencies, with no path to them. It finds those that are loaded. */
static void load_siblings(void)
{
    glob_t found = {0};
    glob(path_format("%s/libggml-*" GGML_SUFFIX, folder.text).text, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        dlopen(found.gl_pathv[i], RTLD_NOW);
    globfree(&found);
}

static bool load(error *err)
{
    void *base = dlopen("libggml-base" GGML_SUFFIX, RTLD_NOW);
    if (!base || dlinfo(base, RTLD_DI_ORIGIN, folder.text) != 0)
        return fail_to_load(err);
    load_siblings();
    void *library = dlopen(path_format("%s/libggml" GGML_SUFFIX, folder.text).text, RTLD_NOW);
    if (!library)
        return fail_to_load(err);

#define GGML_ENTRY(name) {"ggml_" #name, &ggml.name},
    static const struct {
        const char *name;
        void *pointer; /* to a function pointer */
    } CALLS[] = {{PRECISION_SETTER, &set_precision}, EACH_GGML_CALL(GGML_ENTRY)};
    for (size_t i = 0; i < sizeof CALLS / sizeof *CALLS; i++)
        if (!dynamic_look_up(library, CALLS[i].name, CALLS[i].pointer))
            return fail(err, "the ggml in %s lacks %s; build Lagoon again", folder.text, CALLS[i].name);
    return true;
}

static void load_once(void)
{
    load(&obstacle);
}

bool ggml_load(error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    return !obstacle.message[0] || fail(err, "%s", obstacle.message);
}

/* Not ggml_backend_load_all, which would also run any plug-in that lies in the current folder. */
void ggml_load_plugins(void)
{
    assert(ggml.backend_reg_count);
    if (ggml.backend_reg_count() == 0)
        ggml.backend_load_all_from_path(folder.text);
    if (ggml.backend_reg_count() == 0 && GGML_PLUGINS[0])
        ggml.backend_load_all_from_path(GGML_PLUGINS);
}

void ggml_sum_in_f32(struct ggml_tensor *result)
{
#if !GGML_HAS_PREC_CALLS
    if (result->op != GGML_OP_FLASH_ATTN_EXT) {
        /* The setter for products refuses those with ids, though their kernels read the same place. */
        result->op_params[0] = GGML_PREC_F32;
        return;
    }
#endif
    set_precision(result, GGML_PREC_F32);
}
