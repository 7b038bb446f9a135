/* bench.h - the parts of `lagoon bench`. A result is a JSON object with llama-bench's fields, and some more.
 *
 * A cell is one way to run the model: some devices, a KV type, a draft model or none, and a setting. The
 * setting is the options that change only the speed, and is what a sweep looks for the best of. (This is a
 * cell of the benchmark's matrix, not of a page.)
 *
 * Everything runs on the main thread: bench_cell in a child process, and the rest in the parent. */
#pragma once

#include "cli/commands.h"

/* A result with no samples yet, which the caller owns. `cell` says what differs from other cells, and may be
 * empty. One of `prefilled` and `decoded` is 0. */
json_object *bench_result(const char *cell, int prefilled, int decoded, int depth);

/* Adds one repetition, and updates the mean and the spread. */
void bench_add_sample(json_object *result, double tokens, double seconds);

/* bench_cell.c: every test at one depth, in this process. It writes each result to `out` as a line. */
bool bench_cell(const bench_options *o, const char *cell, int depth, FILE *out, error *err);

/* bench_text.c: the tokens that prompts are cut from, without end. */
typedef struct {
    buffer text; /* its tokens, which the caller frees; empty if they are drawn at random */
    int vocabulary;
} bench_text;

bool bench_text_open(bench_text *t, const tokenizer *words, error *err);
int bench_text_token(const bench_text *t, size_t position);

/* bench_sweep.c: the settings are all combinations of the lists of -ncmoe, -ub and -t. */
int bench_setting_count(const bench_options *o);

/* Puts setting number `index` into `asked`. Appends the options that tell it from the other settings to
 * `name`, as `lagoon serve` takes them. */
void bench_apply_setting(const bench_options *o, int index, plan_request *asked, buffer *name);

/* `results` differ only in their test and their "setting", and each setting has the same tests in the same
 * order. Marks the best, and appends lines that name it to `verdict`. */
void bench_judge_settings(json_object *results, int settings, buffer *verdict);

/* bench_remote.c: times the server at o->remote, and adds to the record's "results". */
bool bench_remote(const bench_options *o, json_object *record, error *err);

/* bench_report.c */
error bench_test_name(json_object *result); /* such as "pp512 at 0" */
void bench_print_header(bool markdown);
void bench_print_row(json_object *result, bool markdown);
bool bench_write_chart(json_object *results, const char *path, error *err);
