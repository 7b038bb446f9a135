/* suggest.c - no file is at hand to plan with, so this is an estimate from the published sizes. It leaves
 * more room than the planner needs, so that what it suggests fits. */
#include "cli/suggest.h"

#include "base/machine.h"
#include "base/numbers.h"

#include <errno.h> /* for the name that the program was started by */

/* KV for 65,536 tokens, scratch, and the program. */
#define ROOM_GIB 7.0

typedef struct {
    const char *title, *repository;
    double gib;
    double least_gpu_gib; /* to hold all but the routed experts, without which S is too slow for an agent */
} published_file;

/* Best first. poolside's own S is left out: it has been uploaded in three sizes, from 68 to 96 GB. */
static const published_file FILES[] = {
    {"Laguna S 2.1 in Unsloth's UD-Q4_K_XL", "unsloth/Laguna-S-2.1-GGUF:UD-Q4_K_XL", 68.4, 10},
    {"Laguna S 2.1 in Unsloth's UD-Q4_K_S", "unsloth/Laguna-S-2.1-GGUF:UD-Q4_K_S", 63.9, 10},
    {"Laguna S 2.1 in Unsloth's UD-IQ4_XS", "unsloth/Laguna-S-2.1-GGUF:UD-IQ4_XS", 53.6, 10},
    {"Laguna S 2.1 in Unsloth's UD-Q3_K_XL", "unsloth/Laguna-S-2.1-GGUF:UD-Q3_K_XL", 50.4, 10},
    {"Laguna XS 2.1 in poolside's Q4_K_M", "xs", 18.9, 0},
};

typedef struct {
    double in_gpus, in_all; /* memory that a GPU shares with the CPU counts once in `in_all` */
} free_gib;

static free_gib add_up(const plan_machine *machine)
{
    free_gib sum = {0, in_gib(machine->free_memory)};
    double margin = in_gib(DEFAULT_GPU_MARGIN);
    for (const plan_gpu *g = machine->gpus; g < machine->gpus + machine->gpu_count; g++) {
        sum.in_gpus += in_gib(plan_gpu_capacity(g, machine->free_memory)) - margin;
        sum.in_all += in_gib(plan_gpu_capacity(g, 0)) - margin;
    }
    return sum;
}

static bool fits(const published_file *file, free_gib memory)
{
    return file->gib + ROOM_GIB <= memory.in_all && file->least_gpu_gib <= memory.in_gpus;
}

static void print_suggestion(const plan_machine *machine)
{
    fprintf(stderr, "Free memory: %.0f GiB of RAM", in_gib(machine->free_memory));
    for (const plan_gpu *g = machine->gpus; g < machine->gpus + machine->gpu_count; g++)
        if (g->shared)
            fprintf(stderr, ", which %s shares beside %.0f GiB of its own", g->name, in_gib(g->own_memory));
        else
            fprintf(stderr, ", %.0f GiB on %s", in_gib(g->free_memory), g->name);
    free_gib memory = add_up(machine);
    const published_file *file = FILES;
    while (file < FILES + COUNT_OF(FILES) - 1 && !fits(file, memory))
        file++;
    fprintf(stderr, "%s.\n%s %s, %.1f GiB.\n", machine->gpu_count ? "" : ", and no GPU",
            fits(file, memory) ? "The file that suits it is"
                               : "No file fits with room to spare. The smallest is",
            file->title, file->gib);
    if (!fits(file, memory))
        fprintf(stderr, "It will have a shorter context, or be read from disk as it runs.\n");
    fprintf(stderr, "This downloads it once, and serves it:\n\n    %s serve -hf %s\n\n",
            program_invocation_name, file->repository);
}

bool suggest_model(const gpu_choice *gpus, const plan_machine *assumed, error *err)
{
    plan_machine found = {.free_memory = machine_free_memory()};
    gpu handles[MAX_GPUS];
    if (!assumed && !gpus_find(gpus, NULL, &found, handles, &(error){0}, err))
        return false;
    print_suggestion(assumed ? assumed : &found);
    return fail(err, NO_MODEL_NAMED);
}
