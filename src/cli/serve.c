/* `lagoon serve`: opens the model, and hands it to the server. */
#include "cli/file_notes.h"
#include "cli/suggest.h"

bool serve_main(const options *o, error *err)
{
    if (!o->chat.engine.path)
        return suggest_model(o, NULL, err);
    chat c;
    bool ok = chat_open(&c, &o->chat, err);
    if (ok)
        file_notes_log(engine_model(c.engine), &o->chat);
    ok = ok && server_run(&c, &o->server, err);
    chat_close(&c);
    return ok;
}
