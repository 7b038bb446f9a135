/* bench.h - the parts of `lagoon bench`. A result is a JSON object with llama-bench's fields, and some more.
 */
#pragma once

#include "cli/options/options.h"

/* `cell` says what differs from other cells; it may be empty. One of `prompt` and `generation` is 0. */
json_object *bench_result(const char *cell, int prefilled, int decoded, int depth);

/* Adds one repetition, and updates the mean and the spread. */
void bench_add_sample(json_object *result, double tokens, double seconds);

/* bench_cell.c: every test at one depth, in this process. It writes each result to `out` as a line. */
bool bench_cell(const options *o, const char *cell, int depth, FILE *out, error *err);

/* bench_remote.c */
bool bench_remote(const options *o, json_object *record, error *err);

/* bench_report.c */
void bench_print_header(bool markdown);
void bench_print_row(json_object *result, bool markdown);
bool bench_write_chart(json_object *results, const char *path, error *err);
