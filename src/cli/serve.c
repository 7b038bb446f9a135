/* serve.c - `lagoon serve`: opens the model, and hands it to the server. */
#include "cli/file_notes.h"
#include "cli/suggest.h"

bool serve_main(const chat_options *chosen, const server_options *server, error *err)
{
    if (!chosen->engine.path)
        return suggest_model(&chosen->engine.gpus, NULL, err);
    chat c;
    bool ok = chat_open(&c, chosen, err);
    if (ok)
        file_notes_log(engine_model(c.engine), chosen);
    ok = ok && server_run(&c, server, err);
    chat_close(&c);
    return ok;
}
