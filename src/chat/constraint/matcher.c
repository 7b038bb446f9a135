#include "chat/constraint/matcher.h"

#include "base/numbers.h"

/* A model that cannot say what it wants tends to write white space for ever. */
#define MOST_SPACES 40
#define MOST_TRAILING_SPACES 1
#define MAX_DEPTH 64
/* For one byte. A schema's choices can refer to each other. */
#define MAX_CHOICES_TRIED 8192
#define MAX_CHOICE_NESTING 16

typedef enum {
    BEFORE_VALUE,
    IN_FIXED_VALUE,
    IN_KEYWORD,
    IN_STRING,
    IN_NUMBER,
    OBJECT_OPENED,
    BEFORE_KEY,
    IN_DECLARED_KEY,
    IN_OTHER_KEY,
    BEFORE_COLON,
    AFTER_MEMBER,
    ARRAY_OPENED,
    AFTER_ITEM,
    FINISHED,
} phase;

/* One byte's work: the readings that take it. */
typedef struct {
    const matcher *matcher;
    int byte, tried, nesting, count;
    reading taken[MAX_READINGS];
} advance;

typedef struct {
    const advance *advance;
    const reading *reading;
    const schema_node *node;
} place;

static void offer(advance *a, reading r);

static const schema_node *node_at(const advance *a, int index)
{
    return schema_node_at(a->matcher->schemas, index);
}

static const schema_word *property_at(place p, int index)
{
    return schema_word_at(p.advance->matcher->schemas, p.node->properties, index);
}

static void keep(advance *a, reading r)
{
    if (a->count < MAX_READINGS)
        a->taken[a->count++] = r;
}

static reading entering(reading r, phase next)
{
    return (reading){
        .node = r.node, .parent = r.parent, .done = r.done, .phase = (unsigned char)next, .depth = r.depth};
}

/* What goes on when this value is over. */
static reading after(const advance *a, reading r)
{
    return r.parent < 0 ? entering(r, FINISHED) : BUFFER_ITEMS(a->matcher->enclosing, reading)[r.parent];
}

static reading inside(const advance *a, reading container, phase afterwards, int node)
{
    buffer *list = a->matcher->enclosing;
    container = entering(container, afterwards);
    buffer_append(list, &container, sizeof container);
    return (reading){.node = node,
                     .parent = list->failed ? -1 : BUFFER_COUNT(list, reading) - 1,
                     .depth = (unsigned char)(container.depth + 1)};
}

static bool fixed_value_at(const void *context, int index, span *word)
{
    const place *p = context;
    const matcher *m = p->advance->matcher;
    const schema_word *value = schema_word_at(m->schemas, p->node->values, index);
    *word = schema_text(m->schemas, m->bare && p->reading->parent < 0 ? value->bare : value->json);
    return true;
}

static bool keyword_at(const void *context, int index, span *word)
{
    static const char *const KEYWORDS[] = {"null", "true", "false"};
    *word = span_of(KEYWORDS[index]);
    return ((const place *)context)->node->types & (index ? ALLOWS_BOOLEAN : ALLOWS_NULL);
}

static bool key_at(const void *context, int index, span *word)
{
    const place *p = context;
    *word = schema_text(p->advance->matcher->schemas, property_at(*p, index)->json);
    return index >= p->reading->done && node_at(p->advance, property_at(*p, index)->node)->types;
}

/* Properties come in their declared order, so none after this one can be next. */
static int next_required(place p)
{
    int index = p.reading->done;
    while (index < p.node->properties.count && !property_at(p, index)->required)
        index++;
    return index;
}

static bool can_add_member(place p)
{
    span unused;
    for (int i = p.reading->done; i < p.node->properties.count; i++)
        if (key_at(&p, i, &unused))
            return true;
    return p.node->properties.count == 0 && node_at(p.advance, p.node->other_properties)->types;
}

static void offer_word(advance *a, reading r, place p)
{
    word_list words = r.phase == IN_KEYWORD ? (word_list){keyword_at, &p, 3}
                      : r.phase == IN_FIXED_VALUE
                          ? (word_list){fixed_value_at, &p, p.node->values.count}
                          : (word_list){key_at, &p, min_int(next_required(p) + 1, p.node->properties.count)};
    word_step step = spelling_feed(&r.word, words, a->byte);
    if (step == WORD_GOES_ON) {
        keep(a, r);
    } else if (step == WORD_WAS_WHOLE && r.phase == IN_DECLARED_KEY) {
        r.done = r.word.index + 1;
        offer(a, entering(r, BEFORE_COLON));
    } else if (step == WORD_WAS_WHOLE) {
        offer(a, after(a, r));
    }
}

static void offer_scalar(advance *a, reading r, const schema_node *n)
{
    bool is_key = r.phase == IN_OTHER_KEY;
    switch (r.phase == IN_NUMBER ? number_feed(&r.number, n, a->byte)
                                 : string_feed(&r.string, is_key ? node_at(a, ANY_VALUE) : n, a->byte)) {
    case SCALAR_GOES_ON: keep(a, r); break;
    case SCALAR_ENDS: keep(a, is_key ? entering(r, BEFORE_COLON) : after(a, r)); break;
    case SCALAR_WAS_WHOLE: offer(a, after(a, r)); break;
    case SCALAR_REFUSED: break;
    }
}

static void offer_choices(advance *a, reading r, const schema_node *n)
{
    a->nesting++;
    for (int i = 0; i < n->choices.count && a->nesting < MAX_CHOICE_NESTING && a->tried++ < MAX_CHOICES_TRIED;
         i++) {
        r.node = schema_link_at(a->matcher->schemas, n->choices, i);
        offer(a, r);
    }
    a->nesting--;
}

static void begin_value(advance *a, reading r, const schema_node *n)
{
    if (n->choices.count)
        offer_choices(a, r, n);
    else if (n->values.count)
        offer(a, entering(r, IN_FIXED_VALUE));
    else if (a->byte == '"' && (n->types & ALLOWS_STRING))
        keep(a, entering(r, IN_STRING));
    else if (a->byte == '{' && (n->types & ALLOWS_OBJECT) && r.depth < MAX_DEPTH)
        keep(a, entering(r, OBJECT_OPENED));
    else if (a->byte == '[' && (n->types & ALLOWS_ARRAY) && r.depth < MAX_DEPTH)
        keep(a, entering(r, ARRAY_OPENED));
    else if (a->byte >= 'a')
        offer(a, entering(r, IN_KEYWORD));
    else if (n->types & (ALLOWS_INTEGER | ALLOWS_FRACTION))
        offer(a, entering(r, IN_NUMBER));
}

static void offer_in_object(advance *a, reading r, place p)
{
    bool declared = p.node->properties.count > 0;
    if (r.phase == BEFORE_COLON) {
        if (a->byte == ':')
            keep(a, inside(a, r, AFTER_MEMBER,
                           declared ? property_at(p, r.done - 1)->node : p.node->other_properties));
    } else if (a->byte == '}') {
        if (r.phase != BEFORE_KEY && next_required(p) == p.node->properties.count)
            keep(a, after(a, r));
    } else if (a->byte != (r.phase == AFTER_MEMBER ? ',' : '"') || !can_add_member(p)) {
        return;
    } else if (r.phase == AFTER_MEMBER) {
        keep(a, entering(r, BEFORE_KEY));
    } else {
        (declared ? offer : keep)(a, entering(r, declared ? IN_DECLARED_KEY : IN_OTHER_KEY));
    }
}

static void offer_in_array(advance *a, reading r, const schema_node *n)
{
    int next = r.done < n->first_items.count ? schema_link_at(a->matcher->schemas, n->first_items, r.done)
                                             : n->other_items;
    if (a->byte == ']') {
        if (r.done >= n->least_items)
            keep(a, after(a, r));
    } else if (r.done < n->most_items && node_at(a, next)->types &&
               (r.phase == ARRAY_OPENED || a->byte == ',')) {
        r.done++;
        (r.phase == ARRAY_OPENED ? offer : keep)(a, inside(a, r, AFTER_ITEM, next));
    }
}

/* Returns whether the byte is white space between tokens, which it then deals with. */
static bool offer_space(advance *a, reading r)
{
    bool within_token = (r.phase >= IN_FIXED_VALUE && r.phase <= IN_NUMBER) || r.phase == IN_DECLARED_KEY ||
                        r.phase == IN_OTHER_KEY;
    if (within_token || (a->byte != ' ' && a->byte != '\n' && a->byte != '\t') ||
        (a->matcher->bare && r.parent < 0 && (r.phase == BEFORE_VALUE || r.phase == FINISHED)))
        return false;
    if (r.spaces++ < (r.phase == FINISHED ? MOST_TRAILING_SPACES : MOST_SPACES))
        keep(a, r);
    return true;
}

static void offer(advance *a, reading r)
{
    place p = {a, &r, node_at(a, r.node)};
    if (offer_space(a, r))
        return;
    switch ((phase)r.phase) {
    case BEFORE_VALUE: begin_value(a, r, p.node); break;
    case IN_FIXED_VALUE:
    case IN_KEYWORD:
    case IN_DECLARED_KEY: offer_word(a, r, p); break;
    case IN_STRING:
    case IN_NUMBER:
    case IN_OTHER_KEY: offer_scalar(a, r, p.node); break;
    case ARRAY_OPENED:
    case AFTER_ITEM: offer_in_array(a, r, p.node); break;
    case FINISHED:
        if (a->byte == END_OF_TEXT)
            keep(a, r);
        break;
    default: offer_in_object(a, r, p);
    }
}

void matcher_begin(matcher *m, const schema_set *schemas, buffer *enclosing, int node, bool bare)
{
    m->schemas = schemas;
    m->enclosing = enclosing;
    m->bare = bare;
    m->count = 1;
    m->readings[0] = (reading){.node = node, .parent = -1};
}

bool matcher_feed(matcher *m, int byte)
{
    advance a; /* not zeroed: this runs for every byte of every token that is tried */
    a.matcher = m;
    a.byte = byte;
    a.tried = a.nesting = a.count = 0;
    for (int i = 0; i < m->count; i++)
        offer(&a, m->readings[i]);
    if (a.count == 0)
        return false;
    m->count = a.count;
    memcpy(m->readings, a.taken, (size_t)a.count * sizeof *a.taken);
    return true;
}
