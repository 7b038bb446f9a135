/* lists.c - lists of whole numbers, as llama-bench takes them: 1,2,4 or 1-4 or 0-48+8 or 256-4096*2, in
 * any mix. */
#include "base/numbers.h"
#include "cli/options/table.h"

#include <limits.h>

static bool append(number_list *list, double value, error *err)
{
    if (list->count == MAX_LIST)
        return fail(err, "more than %d values", MAX_LIST);
    list->values[list->count++] = (int)value;
    return true;
}

/* Appends a number or a range. `item` is followed by a comma or by the end of the string. */
static bool append_item(number_list *list, span item, limits range, error *err)
{
    double first, last, stride = 1;
    if (parse_number(item, range, true, &first, err))
        return append(list, first, err);
    span rest = item, start = span_take_until(&rest, '-');
    if (!start.size || !rest.size) /* it is no range either, so the message about the number stands */
        return false;
    span end = span_head(rest, strcspn(rest.data, "+*,"));
    bool has_step = end.size < rest.size, multiplies = has_step && rest.data[end.size] == '*';
    limits strides = {multiplies ? 2 : 1, INT_MAX};
    if (!parse_number(start, range, true, &first, err) ||
        !parse_number(end, (limits){first, range.high}, true, &last, err) ||
        (has_step && !parse_number(span_from(rest, end.size + 1), strides, true, &stride, err)))
        return fail(err, "in the range '%.*s', %s", SPAN_ARGS(item), err->message);
    if (multiplies && first == 0)
        return fail(err, "the range '%.*s' multiplies 0, so it never ends", SPAN_ARGS(item));
    while (first <= last) {
        if (!append(list, first, err))
            return false;
        first = multiplies ? first * stride : first + stride;
    }
    return true;
}

bool set_list(const option *self, options *o, const char *value, error *err)
{
    number_list *list = option_field(self, o);
    for (list->count = 0;; value++) {
        span item = {value, strcspn(value, ",")};
        if (!append_item(list, item, self->range, err))
            return false;
        value += item.size;
        if (!*value)
            return true;
    }
}

bool set_sweep(const option *self, options *o, const char *value, error *err)
{
    number_list *list = option_field(self, o);
    if (!set_list(self, o, value, err))
        return false;
    for (int i = 0; i < list->count; i++) {
        list->values[i] = max_int(list->values[i], 0); /* -1 threads is llama.cpp's "automatic" */
        for (int earlier = 0; earlier < i; earlier++)
            if (list->values[earlier] == list->values[i])
                return fail(err, "%d is in the list twice", list->values[i]);
    }
    return true;
}

int list_largest(const number_list *list)
{
    int most = 0;
    for (int i = 0; i < list->count; i++)
        most = max_int(most, list->values[i]);
    return most;
}
