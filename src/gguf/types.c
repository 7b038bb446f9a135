#include "gguf/types.h"

#include <assert.h>
#include <strings.h>

static_assert(sizeof(block_q8_0) == 34 && sizeof(block_q4_k) == 144 && sizeof(block_q5_k) == 176 &&
                  sizeof(block_q6_k) == 210 && sizeof(block_nvfp4) == 36,
              "blocks are read in place, so they must have the sizes in the table");

/* Every type in published files, so that one we cannot run is refused by name. */
static const type_info TYPES[TYPE_ID_LIMIT] = {
    [0] = {"F32", 1, 4},         [1] = {"F16", 1, 2},         [2] = {"Q4_0", 32, 18},
    [3] = {"Q4_1", 32, 20},      [6] = {"Q5_0", 32, 22},      [7] = {"Q5_1", 32, 24},
    [8] = {"Q8_0", 32, 34},      [10] = {"Q2_K", 256, 84},    [11] = {"Q3_K", 256, 110},
    [12] = {"Q4_K", 256, 144},   [13] = {"Q5_K", 256, 176},   [14] = {"Q6_K", 256, 210},
    [16] = {"IQ2_XXS", 256, 66}, [17] = {"IQ2_XS", 256, 74},  [18] = {"IQ3_XXS", 256, 98},
    [19] = {"IQ1_S", 256, 50},   [20] = {"IQ4_NL", 32, 18},   [21] = {"IQ3_S", 256, 110},
    [22] = {"IQ2_S", 256, 82},   [23] = {"IQ4_XS", 256, 136}, [24] = {"I8", 1, 1},
    [25] = {"I16", 1, 2},        [26] = {"I32", 1, 4},        [27] = {"I64", 1, 8},
    [28] = {"F64", 1, 8},        [29] = {"IQ1_M", 256, 56},   [30] = {"BF16", 1, 2},
    [34] = {"TQ1_0", 256, 54},   [35] = {"TQ2_0", 256, 66},   [39] = {"MXFP4", 32, 17},
    [40] = {"NVFP4", 64, 36},
};

const type_info *type_find(uint32_t id)
{
    return id < TYPE_ID_LIMIT && TYPES[id].name ? &TYPES[id] : NULL;
}

bool type_named(const char *name, tensor_type *out)
{
    for (tensor_type type = 0; type < TYPE_ID_LIMIT; type++)
        if (TYPES[type].name && strcasecmp(name, TYPES[type].name) == 0) {
            *out = type;
            return true;
        }
    return false;
}

size_t type_row_bytes(tensor_type type, size_t values)
{
    return values / (size_t)TYPES[type].block_values * (size_t)TYPES[type].block_bytes;
}
