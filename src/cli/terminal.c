/* terminal.c - libedit on a terminal, and getline on anything else. */
#include "cli/terminal.h"

#include <errno.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static atomic_bool interrupted;
static bool continuing; /* libedit's prompt callback takes no context of ours */

static void on_interrupt(int number)
{
    (void)number;
    atomic_store(&interrupted, true);
}

const atomic_bool *terminal_catch_interrupt(void)
{
    struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = (int)SA_RESETHAND};
    atomic_store(&interrupted, false);
    sigaction(SIGINT, &action, NULL);
    return &interrupted;
}

static const char *prompt_text(EditLine *editor)
{
    (void)editor;
    return continuing ? "  " : "> ";
}

void terminal_open(terminal *t)
{
    *t = (terminal){0};
    if (!isatty(STDIN_FILENO))
        return;
    setlocale(LC_CTYPE, "");
    if (MB_CUR_MAX == 1) /* libedit would drop every character outside ASCII */
        setlocale(LC_CTYPE, "C.UTF-8");
    t->history = history_init();
    t->editor = t->history ? el_init("lagoon", stdin, isatty(STDOUT_FILENO) ? stdout : stderr, stderr) : NULL;
    if (!t->editor)
        return;
    history(t->history, &(HistEvent){0}, H_SETSIZE, 1000);
    el_set(t->editor, EL_EDITOR, "emacs");
    el_set(t->editor, EL_PROMPT, prompt_text);
    el_set(t->editor, EL_HIST, history, t->history);
    el_set(t->editor, EL_BIND, "^I", "ed-insert", NULL); /* a tab is text */
    el_source(t->editor, NULL);                          /* the user's .editrc */
}

void terminal_close(terminal *t)
{
    if (t->editor)
        el_end(t->editor);
    if (t->history)
        history_end(t->history);
}

static void drop_last(buffer *b, char c)
{
    if (b->size && b->data[b->size - 1] == c)
        buffer_truncate(b, b->size - 1);
}

static bool read_plain(terminal *t, buffer *entry)
{
    char *line = NULL;
    size_t capacity = 0;
    signal(SIGINT, SIG_DFL);
    ssize_t size = getline(&line, &capacity, stdin);
    if (size > 0)
        buffer_add(entry,
                   t->has_read ? (span){line, (size_t)size} : span_skip_bom((span){line, (size_t)size}));
    free(line);
    drop_last(entry, '\n');
    drop_last(entry, '\r');
    t->has_read = true;
    return size > 0;
}

/* Whether more input is already waiting. Nobody types the next character within 20 ms of Enter. */
static bool is_pasting(void)
{
    return poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 20) > 0;
}

static bool read_edited(terminal *t, buffer *entry)
{
    continuing = false;
    for (;;) {
        int size;
        terminal_catch_interrupt();
        const char *line = el_gets(t->editor, &size);
        if (!line && size < 0 && errno == EINTR) { /* Ctrl-C abandons what was typed */
            buffer_truncate(entry, 0);
            continuing = false;
            fputc('\n', stderr);
            continue;
        }
        if (!line)
            return entry->size > 0;
        buffer_puts(entry, line);
        drop_last(entry, '\n');
        size_t typed = entry->size;
        bool pasted = is_pasting();
        if (!pasted)
            drop_last(entry, '\\');
        continuing = pasted || entry->size < typed;
        if (!continuing)
            break;
        buffer_puts(entry, "\n");
    }
    if (entry->size)
        history(t->history, &(HistEvent){0}, H_ENTER, entry->data);
    return true;
}

bool terminal_read(terminal *t, buffer *entry)
{
    buffer_truncate(entry, 0);
    return t->editor ? read_edited(t, entry) : read_plain(t, entry);
}
