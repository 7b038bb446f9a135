#include "borrowed/codebooks.h"

#include "base/numbers.h"

#include <ggml.h>
#include <pthread.h>

/* How to make a block whose first weights are one entry. Its index has its low byte after the f16 scale. */
static const struct {
    tensor_type type;
    int high_byte; /* the offset of the index's other bits */
    float unit;    /* a level's weight, when the scale is 1 and all else is 0 */
} PROBES[] = {{TYPE_IQ1_S, 34, 0.125f}, {TYPE_IQ2_XXS, 3, 0.125f}, {TYPE_IQ2_XS, 3, 0.125f},
              {TYPE_IQ2_S, 66, 0.125f}, {TYPE_IQ3_XXS, 3, 0.25f},  {TYPE_IQ3_S, 66, 1}};

static _Alignas(64) codebook_entry codebooks[COUNT_OF(PROBES)][CODEBOOK_MOST_ENTRIES];

static codebook_entry read_entry(int book, int index)
{
    _Alignas(8) uint8_t block[128] = {0x00, 0x3c, (uint8_t)index};
    float weights[256];
    block[PROBES[book].high_byte] = (uint8_t)(index >> 8);
    tensor_type type = PROBES[book].type;
    ggml_get_type_traits((enum ggml_type)type)->to_float(block, weights, COUNT_OF(weights));
    int entry = 0;
    for (int i = 0; i < entry_weights(type); i++)
        for (int number = 0; number < CODED_LEVELS / 2; number++)
            if (weights[i] == (float)coded_levels(type)[number] * PROBES[book].unit)
                entry |= number << entry_bit(type, i);
    return (codebook_entry)entry;
}

static void read_codebooks(void)
{
    for (int book = 0; book < COUNT_OF(PROBES); book++)
        for (int index = 0; index < codebook_entries(PROBES[book].type); index++)
            codebooks[book][index] = read_entry(book, index);
}

const codebook_entry *codebook_of(tensor_type type)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_codebooks);
    for (int book = 0; book < COUNT_OF(PROBES); book++)
        if (PROBES[book].type == (type == TYPE_IQ1_M ? TYPE_IQ1_S : type))
            return codebooks[book];
    return NULL;
}
