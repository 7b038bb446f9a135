/* rpc_worker.c - ggml's RPC server on its CPU device: rpc_worker HOST:PORT */
#include "device/ggml/library.h"

#include <stdio.h>
#include <string.h>

int main(int argc, char **argv)
{
    error err = {"usage: rpc_worker HOST:PORT"};
    if (argc != 2 || !ggml_load(&err)) {
        fprintf(stderr, "%s\n", err.message);
        return 2;
    }
    ggml_load_plugins();
    ggml_backend_dev_t cpu = ggml.backend_reg_dev_get(ggml.backend_reg_by_name("CPU"), 0);
    void *entry =
        ggml.backend_reg_get_proc_address(ggml.backend_reg_by_name("RPC"), "ggml_backend_rpc_start_server");
    void (*serve)(const char *endpoint, const char *cache, size_t threads, size_t count,
                  ggml_backend_dev_t *);
    memcpy(&serve, &entry, sizeof entry);
    serve(argv[1], NULL, 1, 1, &cpu);
    return 1;
}
