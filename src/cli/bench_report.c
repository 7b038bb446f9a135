/* bench_report.c - a benchmark's results: adding them up, and showing them as a table or a chart. */
#include "base/numbers.h"
#include "base/shortage.h"
#include "cli/bench.h"
#include "measure/energy.h"
#include "measure/estimate.h"

#include <math.h>

/* In pixels: the width of a panel and of the plot in it, the plot's margins, and its height. */
enum { PANEL = 400, PLOT = 310, LEFT = 60, TOP = 40, HEIGHT = 220, MAX_SERIES = 64 };

/* Mostly Okabe and Ito's, which readers with colour blindness can tell apart. */
static const char *const COLOURS[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                      "#e69f00", "#56b4e9", "#666666"};

static double number(json_object *result, const char *key)
{
    return json_object_get_double(json_get(result, key));
}

/* llama-bench's name, such as pp512 or tg128. An `error` serves as a string that is returned by value. */
static error short_name(json_object *result)
{
    error name;
    bool is_prompt = number(result, "n_gen") == 0;
    error_set(&name, "%s%.0f", is_prompt ? "pp" : "tg", number(result, is_prompt ? "n_prompt" : "n_gen"));
    return name;
}

error bench_test_name(json_object *result)
{
    error name;
    error_set(&name, "%s at %.0f", short_name(result).message, number(result, "n_depth"));
    return name;
}

json_object *bench_result(const char *cell, int prefilled, int decoded, int depth)
{
    error name;
    json_object *result = json_new_object();
    json_put_integer(result, "n_prompt", prefilled);
    json_put_integer(result, "n_gen", decoded);
    json_put_integer(result, "n_depth", depth);
    error_set(&name, "%s%s%s", bench_test_name(result).message, cell[0] ? ", " : "", cell);
    json_put_string(result, "test", name.message);
    json_put_string(result, "cell", cell);
    json_put_array(result, "samples_ts");
    return result;
}

void bench_add_sample(json_object *result, double tokens, double seconds)
{
    json_object *samples = json_get(result, "samples_ts");
    json_push(samples, json_new_real(tokens / fmax(seconds, 1e-9)));
    double count = (double)json_length(samples);
    estimate rate = estimate_of(samples);
    json_put_integer(result, "avg_ns",
                     (int64_t)((number(result, "avg_ns") * (count - 1) + 1e9 * seconds) / count));
    json_put_real(result, "avg_ts", rate.mean);
    json_put_real(result, "stddev_ts", sqrt(rate.variance * count)); /* that variance is of the mean */
}

void bench_print_header(bool markdown)
{
    if (markdown)
        printf("| test       |   depth |        tokens/s      | notes |\n| ---------- | ------: | "
               "-------------------: | ----- |\n");
    else
        printf("  test           depth          tokens/s        notes\n");
}

void bench_print_row(json_object *result, bool markdown)
{
    const struct {
        const char *key, *unit;
        double scale;
    } figures[] = {{"bandwidth_share", "% of bandwidth", 100},
                   {"first_token_seconds", " s to the first token", 1},
                   {"joules_per_token", " J a token", 1}};
    buffer notes = {0};
    char bar = markdown ? '|' : ' ';
    buffer_add(&notes, json_text(json_get(result, "cell")));
    for (int i = 0; i < COUNT_OF(figures); i++)
        if (json_get(result, figures[i].key))
            buffer_printf(&notes, "%s%.3g%s", notes.size ? "; " : "",
                          figures[i].scale * number(result, figures[i].key), figures[i].unit);
    if (json_get(result, "joules_per_token"))
        energy_describe_gaps(&notes, json_get(result, "energy"));
    if (json_get(result, "draft_n"))
        buffer_printf(&notes, "; %.0f of %.0f drafted were right", number(result, "draft_n_accepted"),
                      number(result, "draft_n"));
    if (json_get(result, "error"))
        buffer_printf(&notes, "%sFAILED: %s", notes.size ? "; " : "",
                      json_text(json_get(result, "error")).data);
    for (char *c = notes.data; c && (c = strchr(c, '|'));) /* a bar would end the table's column */
        *c = '/';
    printf("%c %-10s %c %7.0f %c %10.2f ± %-7.2f %c %s %c\n", bar, short_name(result).message, bar,
           number(result, "n_depth"), bar, number(result, "avg_ts"), number(result, "stddev_ts"), bar,
           buffer_span(&notes).data, bar);
    fflush(stdout);
    buffer_free(&notes);
}

static void add_escaped(buffer *svg, span text)
{
    for (size_t i = 0; i < text.size; i++)
        if (strchr("<>&", text.data[i]))
            buffer_printf(svg, "&#%d;", text.data[i]);
        else
            buffer_append(svg, &text.data[i], 1);
}

static bool is_plotted(json_object *result, bool decode)
{
    return !json_get(result, "error") && (number(result, "n_gen") > 0) == decode;
}

/* Where a test is plotted: at the end of its prompt, if it has one. */
static double depth_of(json_object *result)
{
    return number(result, "n_depth") + number(result, "n_prompt");
}

/* Draws the prefill or the decode results, with a line for each name in the array `cells`. */
static void draw_panel(buffer *svg, json_object *results, json_object *cells, bool decode)
{
    double deepest = 1, fastest = 1e-9;
    for (size_t i = 0; i < json_length(results); i++)
        if (is_plotted(json_at(results, i), decode)) {
            deepest = fmax(deepest, depth_of(json_at(results, i)));
            fastest = fmax(fastest, 1.1 * number(json_at(results, i), "avg_ts"));
        }
    buffer_printf(
        svg,
        "<g transform='translate(%d %d)'><text y='-16' font-weight='bold'>%s, tokens/s against depth</text>",
        decode ? LEFT + PANEL : LEFT, TOP, decode ? "Decode" : "Prefill");
    for (int i = 0; i <= 4; i++)
        buffer_printf(svg,
                      "<path d='M0 %dh%d' stroke='#ddd'/><text x='-6' y='%d' "
                      "text-anchor='end'>%.0f</text><text x='%d' y='%d' text-anchor='middle'>%.0f</text>",
                      HEIGHT * i / 4, PLOT, HEIGHT * i / 4 + 4, fastest * (4 - i) / 4, PLOT * i / 4,
                      HEIGHT + 18, deepest * i / 4);
    for (size_t c = 0; c < json_length(cells); c++) {
        const char *colour = COLOURS[c % COUNT_OF(COLOURS)];
        buffer points = {0};
        for (size_t i = 0; i < json_length(results); i++) {
            json_object *result = json_at(results, i);
            double x = PLOT * depth_of(result) / deepest,
                   y = HEIGHT * (1 - number(result, "avg_ts") / fastest);
            if (!is_plotted(result, decode) ||
                !json_object_equal(json_get(result, "cell"), json_at(cells, c)))
                continue;
            buffer_printf(&points, "%.1f,%.1f ", x, y);
            buffer_printf(svg, "<circle cx='%.1f' cy='%.1f' r='3.5' fill='%s'/>", x, y, colour);
        }
        buffer_printf(svg, "<polyline points='%s' fill='none' stroke='%s' stroke-width='2'/>",
                      buffer_span(&points).data, colour);
        buffer_free(&points);
    }
    buffer_puts(svg, "</g>\n");
}

bool bench_write_chart(json_object *results, const char *path, error *err)
{
    json_object *cells = json_new_array(); /* a cell's results are adjacent */
    for (size_t i = 0; i < json_length(results) && json_length(cells) < MAX_SERIES; i++)
        if (i == 0 || !json_object_equal(json_get(json_at(results, i), "cell"),
                                         json_get(json_at(results, i - 1), "cell")))
            json_push(cells, json_object_get(json_get(json_at(results, i), "cell")));
    buffer svg = {0};
    buffer_printf(&svg,
                  "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%zu' font-family='sans-serif' "
                  "font-size='12'><rect width='100%%' height='100%%' fill='white'/>\n",
                  2 * PANEL, TOP + HEIGHT + 40 + 18 * json_length(cells));
    draw_panel(&svg, results, cells, false);
    draw_panel(&svg, results, cells, true);
    for (size_t c = 0; c < json_length(cells); c++) {
        buffer_printf(&svg, "<text x='%d' y='%zu' fill='%s'>", LEFT, TOP + HEIGHT + 44 + 18 * c,
                      COLOURS[c % COUNT_OF(COLOURS)]);
        add_escaped(&svg, json_text(json_at(cells, c)));
        buffer_puts(&svg, "</text>\n");
    }
    buffer_puts(&svg, "</svg>\n");
    new_file out;
    bool ok = (!svg.failed || out_of_memory(err)) && new_file_open(&out, path, 0666, err) &&
              new_file_finish(&out, new_file_write(&out, svg.data, svg.size, err), err);
    buffer_free(&svg);
    json_object_put(cells);
    return ok;
}
