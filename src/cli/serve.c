#include "cli/options.h"

bool serve_main(const options *o, error *err)
{
    chat c;
    bool ok = chat_open(&c, &o->chat, err) && server_run(&c, &o->server, err);
    chat_close(&c);
    return ok;
}
