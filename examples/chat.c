/* Answers one Chat Completions request.
 *
 *     cc chat.c $(pkg-config --cflags --libs lagoon) -o chat
 *     ./chat demo.gguf '{"messages": [{"role": "user", "content": "Hello"}]}'
 */
#include <lagoon.h>
#include <stdio.h>

/* The reasoning goes to standard error, and the answer to standard output. */
static bool show(void *user, lagoon_part part, const char *text, size_t size)
{
    (void)user;
    switch (part) {
    case LAGOON_REASONING: fwrite(text, 1, size, stderr); break;
    case LAGOON_TOOL_CALL: printf("%.*s ", (int)size, text); break;
    case LAGOON_CONTENT:
    case LAGOON_TOOL_ARGUMENTS: fwrite(text, 1, size, stdout); break;
    case LAGOON_FINISH: putchar('\n'); break;
    default: break;
    }
    return fflush(stdout) == 0;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "Usage: %s MODEL REQUEST\n", argv[0]);
        return 2;
    }
    lagoon_error error;
    lagoon *model = lagoon_open(argv[1], 4096, 0, &error);
    bool answered = model && lagoon_chat(model, argv[2], show, NULL, &error);
    if (!answered)
        fprintf(stderr, "%s\n", error.message);
    lagoon_close(model);
    return answered ? 0 : 1;
}
