/* header.h - the bytes of one GGUF header. Private to this folder. It borrows the shard, on any thread. */
#pragma once

#include "gguf/gguf.h"

/* Fills the shard's values and tensors from its mapping. The caller frees both arrays, also on failure. */
bool header_parse(gguf_shard *shard, error *err);

/* NULL when absent. */
const gguf_value *header_find(const gguf_shard *shard, const char *key);

/* How many bytes of the file `v->data` covers. */
size_t header_value_bytes(const gguf_value *v);
