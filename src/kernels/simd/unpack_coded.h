/* unpack_coded.h - panels from the IQ1, IQ2 and IQ3 types, which name a codebook's entry for every eight
 * weights (an octet), or every four. It also chooses the unpacker for any coded type.
 *
 * Each type has a reader, which sets the panel's scales and gathers the indices and signs into a coded_block.
 * unpack_entries then looks up the entries, spreads each octet over eight nibbles, puts each weight's sign in
 * the top bit of its nibble, and looks up the levels. A group is 32 weights, and a group's scale that is
 * stored as s counts as 2s + 1. The rest is as in unpack_fields.h. */
#pragma once

#include "kernels/simd/unpack_fields.h"

typedef struct {
    /* Two 16-bit indices in each word, which look_up_entries replaces with their entries. A group has four,
     * or eight in IQ3. */
    vi codes[32];
    /* For each group, the signs, or IQ1's shifts. Bit i of a nibble belongs to the weight that read_octet
     * puts in that nibble of octet i. */
    vi flags[8];
} coded_block;

/* Sets four indices, from number `first`. Index i has byte i of `low`, and above it `bits` bits from bit i *
 * spacing of `high`. */
KERNEL_PART void set_codes(coded_block *c, int first, vi low, vi high, int bits, int spacing)
{
    UNROLLED
    for (int i = 0; i < 2; i++)
        c->codes[first / 2 + i] = vi_pick_bytes(low, i ? 0x80038002 : 0x80018000) |
                                  moved_field(high, 2 * i * spacing, bits, 8) |
                                  moved_field(high, (2 * i + 1) * spacing, bits, 24);
}

/* Exchanges the bits that the mask `lower` picks with those `distance` places above them. */
KERNEL_PART vi swap_bits(vi x, int32_t lower, int distance)
{
    vi differing = (x ^ vi_right32(x, distance)) & vi_set(lower);
    return x ^ differing ^ vi_left32(differing, distance);
}

/* A group's flags, from a byte of signs for each of its four octets. Bit j of byte i moves to bit i of weight
 * j's nibble. */
KERNEL_PART vi flags_of_signs(vi bytes)
{
    return swap_bits(swap_bits(bytes, 0x00aa00aa, 7), 0x0000cccc, 14);
}

/* The same from seven signs in each byte. The eighth makes the count of negative weights even. */
KERNEL_PART vi flags_of_seven_signs(vi bytes)
{
    vi parity = bytes ^ vi_left32(bytes, 4);
    parity ^= vi_left32(parity, 2);
    parity ^= vi_left32(parity, 1);
    return flags_of_signs(bytes | (parity & vi_set((int)0x80808080)));
}

/* 2 * stored + 1 */
KERNEL_PART vf odd_scale(vi stored)
{
    return vf_from_int(vi_add32(stored, stored) | vi_set(1));
}

/* The f16 at the start of each row's block, times what a level of 1 is worth. */
KERNEL_PART vf block_scale(const unpacking *u, float unit)
{
    return vf_from_low_f16(first_word(u->rows, u->stride)) * unit;
}

/* The XXS types' word for a group: four times seven signs, and a scale of four bits. */
KERNEL_PART void read_signs_and_scale(const unpacking *u, coded_block *c, int group, vi word, vf scale)
{
    vi halves = (word & vi_set(0x3fff)) | (vi_left32(word, 2) & vi_set(0x3fff0000));
    c->flags[group] =
        flags_of_seven_signs((halves & vi_set(0x007f007f)) | (vi_left32(halves, 1) & vi_set(0x7f007f00)));
    set_scale_of_32(u, group, scale * odd_scale(vi_right32(word, 28)));
}

/* Sets the header from sixteen scales of `bits` bits each. Each half of words[2] has four in its low bits.
 * They become bytes of 2s + 1. */
KERNEL_PART void read_scales_of_16(const unpacking *u, vf scale, const vi *words, int bits)
{
    vi groups[4];
    UNROLLED
    for (int i = 0; i < 4; i++) {
        groups[i] = vi_set(0x01010101);
        UNROLLED
        for (int j = 0; j < 4; j++)
            groups[i] |= moved_field(words[i / 2], i % 2 * 16 + j * bits, bits, 8 * j + 1);
    }
    set_scales_of_16(u, scale, groups, LEVEL_OFFSET);
}

/* f16@0, and from 2 for each group four indices and a word of signs and scale. */
KERNEL_PART void read_iq2_xxs(const unpacking *u, coded_block *c)
{
    vf scale = block_scale(u, 0.125f);
    for (int g = 0; g < 8; g += 4) {
        vi words[4][2];
        load_8_columns((vi *)words, u->rows + 2 + 8 * (size_t)g, u->stride);
        UNROLLED
        for (int i = 0; i < 4; i++) {
            set_codes(c, 4 * (g + i), words[i][0], vi_set(0), 0, 0);
            read_signs_and_scale(u, c, g + i, words[i][1], scale);
        }
    }
}

/* f16@0, nine bits of index and seven of signs for each octet@2, scales@66. */
KERNEL_PART void read_iq2_xs(const unpacking *u, coded_block *c)
{
    vi words[4][2];
    for (int g = 0; g < 8; g += 4) {
        load_8_columns((vi *)words, u->rows + 2 + 8 * (size_t)g, u->stride);
        UNROLLED
        for (int i = 0; i < 4; i++) {
            UNROLLED
            for (int j = 0; j < 2; j++)
                c->codes[2 * (g + i) + j] = words[i][j] & vi_set(0x01ff01ff);
            vi high = vi_pick_bytes(words[i][0], 0x80800301) | vi_pick_bytes(words[i][1], 0x03018080);
            c->flags[g + i] = flags_of_seven_signs(vi_right32(high, 1) & vi_set(0x7f7f7f7f));
        }
    }
    load_4_columns((vi *)words, u->rows + 58, u->stride);
    read_scales_of_16(u, block_scale(u, 0.125f), words[1], 4);
}

/* f16@0, indices@2, signs@34, the indices' top two bits@66, scales@74. */
KERNEL_PART void read_iq2_s(const unpacking *u, coded_block *c)
{
    vi low[8], signs[8], tail[4];
    load_8_columns(low, u->rows + 2, u->stride);
    load_8_columns(signs, u->rows + 34, u->stride);
    load_4_columns(tail, u->rows + 66, u->stride);
    UNROLLED
    for (int g = 0; g < 8; g++) {
        set_codes(c, 4 * g, low[g], vi_right32(tail[g / 4], g % 4 * 8), 2, 2);
        c->flags[g] = flags_of_signs(signs[g]);
    }
    read_scales_of_16(u, block_scale(u, 0.125f), tail + 2, 4);
}

/* Indices@2, and in IQ3_S their top bits@66. */
KERNEL_PART void read_iq3_codes(const unpacking *u, coded_block *c, int high_bits)
{
    vi low[8], high[4];
    load_4_columns(high, u->rows + 66, u->stride);
    for (int half = 0; half < 2; half++) {
        load_8_columns(low, u->rows + 2 + 32 * (size_t)half, u->stride);
        UNROLLED
        for (int i = 0; i < 8; i++)
            set_codes(c, 32 * half + 4 * i, low[i], vi_right32(high[half], 4 * i), high_bits, 1);
    }
}

/* f16@0, indices, a word of signs and scale for each group@66. */
KERNEL_PART void read_iq3_xxs(const unpacking *u, coded_block *c)
{
    vi words[8];
    vf scale = block_scale(u, 0.25f);
    read_iq3_codes(u, c, 0);
    load_8_columns(words, u->rows + 66, u->stride);
    UNROLLED
    for (int g = 0; g < 8; g++)
        read_signs_and_scale(u, c, g, words[g], scale);
}

/* f16@0, indices, signs@74, scales@106. */
KERNEL_PART void read_iq3_s(const unpacking *u, coded_block *c)
{
    vi signs[8], scales = word_before(u, 110);
    vf scale = block_scale(u, 1);
    read_iq3_codes(u, c, 1);
    load_8_columns(signs, u->rows + 74, u->stride);
    UNROLLED
    for (int g = 0; g < 8; g++) {
        c->flags[g] = flags_of_signs(signs[g]);
        set_scale_of_32(u, g, scale * odd_scale(bit_field(scales, 4 * g, 4)));
    }
}

/* f16@0, indices@2, and 16 bits for each group@34. Those are the top three bits of its four indices, three
 * bits of scale, and the shift. */
KERNEL_PART void read_iq1_s(const unpacking *u, coded_block *c)
{
    vi low[8], high[4];
    vf scale = block_scale(u, 0.125f);
    load_8_columns(low, u->rows + 2, u->stride);
    load_4_columns(high, u->rows + 34, u->stride);
    UNROLLED
    for (int g = 0; g < 8; g++) {
        vi bits = vi_right32(high[g / 2], g % 2 * 16);
        set_codes(c, 4 * g, low[g], bits, 3, 3);
        set_scale_of_32(u, g, scale * odd_scale(bit_field(bits, 12, 3)));
        c->flags[g] = vi_signed_right32(vi_left32(bits, 16), 31);
    }
}

/* Indices@0, a nibble for each octet@32 with the index's top three bits and the shift, and four times 16
 * bits@48 with four scales and a nibble of the f16. */
KERNEL_PART void read_iq1_m(const unpacking *u, coded_block *c)
{
    vi low[8], high[4], tail[4], half = vi_set(0);
    load_8_columns(low, u->rows, u->stride);
    load_4_columns(high, u->rows + 32, u->stride);
    load_4_columns(tail, u->rows + 40, u->stride);
    UNROLLED
    for (int g = 0; g < 8; g++) {
        vi bits = vi_right32(high[g / 2], g % 2 * 16);
        set_codes(c, 4 * g, low[g], bits, 3, 4);
        /* The first product gathers bits 3, 7, 11 and 15 as bits 12 to 15. The second copies them to
         * every nibble. */
        vi shifts = bit_field(vi_mul32(bits & vi_set(0x8888), vi_set(0x249)), 12, 4);
        c->flags[g] = vi_mul32(shifts, vi_set(0x11111111));
    }
    UNROLLED
    for (int i = 0; i < 4; i++)
        half |= moved_field(tail[2 + i / 2], i % 2 * 16 + 12, 4, 4 * i);
    read_scales_of_16(u, vf_from_low_f16(half) * 0.125f, tail + 2, 3);
}

/* Replaces each 16-bit index in codes[vectors] with its entry: by permuting vectors where the instruction set
 * can, and otherwise one at a time. */
KERNEL_PART void look_up_entries(vi *codes, size_t vectors, tensor_type type)
{
    const codebook_entry *codebook = codebook_of(type);
#ifdef LOOK_UP_MOST_ENTRIES
    if (codebook_entries(type) <= LOOK_UP_MOST_ENTRIES) {
        ROLLED
        for (size_t v = 0; v < vectors; v++)
            codes[v] = vi_look_up_i16(codebook, (size_t)codebook_entries(type), codes[v]);
        return;
    }
#endif
    ROLLED
    for (uint8_t *word = (uint8_t *)codes; word < (uint8_t *)(codes + vectors); word += sizeof(vi)) {
        UNROLLED
        for (size_t at = 0; at < sizeof(vi); at += 4) {
            uint32_t pair = (uint32_t)load_four_bytes(word + at);
            pair = codebook[pair & 0xffff] | (uint32_t)codebook[pair >> 16] << 16;
            __asm__("" : "+r"(pair)); /* or the compiler gathers, which is slower on most CPUs */
            memcpy(word + at, &pair, sizeof pair);
        }
    }
}

/* Octet `i` of a group's entries: byte j has weight j in its low half, and weight j + 4 in its high half. */
KERNEL_PART vi read_octet(const vi *entries, int i, tensor_type type)
{
    if (entry_weights(type) == 4)
        return swap_bits(entries[i], 0xf0f0, 12);
    vi pair = entries[i / 2];
    vi low = i % 2 ? vi_right32(pair, 16) : pair, high = i % 2 ? vi_right32(pair, 2) : vi_left32(pair, 14);
    return (low & vi_set(0x3333)) | (high & vi_set(0x33330000));
}

/* Fills the panel's quants from a block that a reader has gathered. */
KERNEL_PART void unpack_entries(const unpacking *u, coded_block *c, tensor_type type)
{
    size_t group_vectors = 16 / (size_t)entry_weights(type);
    vi levels = level_table(type);
    ROLLED
    for (size_t g = 0; g < 8; g += 2) {
        stream_advance(u->ahead);
        look_up_entries(c->codes + g * group_vectors, 2 * group_vectors, type);
    }
    ROLLED
    for (size_t g = 0; g < 8; g++) {
        vi flags = c->flags[g], (*out)[PANEL_VECTORS] = u->out->quants + 8 * g;
        UNROLLED
        for (int i = 0; i < 4; i++, out += 2) {
            vi octet = read_octet(c->codes + g * group_vectors, i, type) |
                       (vi_left32(flags, 3 - i) & vi_set((int)0x88888888));
            out[0][u->vector] = vi_look_up_bytes(levels, low_nibbles(octet));
            out[1][u->vector] = vi_look_up_bytes(levels, low_nibbles(vi_right32(octet, 4)));
        }
    }
}

#define UNPACK_ENTRIES(name, type)                                                                           \
    case type:                                                                                               \
        read_##name(u, &c);                                                                                  \
        unpack_entries(u, &c, type);                                                                         \
        break

/* Unpacks a block of `a->type`. It is not inlined, so that every type's unpacker is compiled only once. */
KERNEL_APART void unpack_coded(unpacking given, const matmul_args *a)
{
    const unpacking *u = &given;
    coded_block c;
    switch (a->type) {
        UNPACK_ENTRIES(iq1_s, TYPE_IQ1_S);
        UNPACK_ENTRIES(iq1_m, TYPE_IQ1_M);
        UNPACK_ENTRIES(iq2_xxs, TYPE_IQ2_XXS);
        UNPACK_ENTRIES(iq2_xs, TYPE_IQ2_XS);
        UNPACK_ENTRIES(iq2_s, TYPE_IQ2_S);
        UNPACK_ENTRIES(iq3_xxs, TYPE_IQ3_XXS);
        UNPACK_ENTRIES(iq3_s, TYPE_IQ3_S);
    case TYPE_Q2_K: unpack_q2_k(u); break;
    case TYPE_Q3_K: unpack_q3_k(u); break;
    case TYPE_IQ4_XS: unpack_iq4_xs(u); break;
    case TYPE_MXFP4: unpack_mxfp4(u); break;
    case TYPE_Q4_1: unpack_plain_blocks(u, TYPE_Q4_1); break;
    case TYPE_Q5_0: unpack_plain_blocks(u, TYPE_Q5_0); break;
    case TYPE_Q5_1: unpack_plain_blocks(u, TYPE_Q5_1); break;
    case TYPE_TQ1_0: unpack_tq1_0(u); break;
    case TYPE_TQ2_0: unpack_tq2_0(u); break;
    default: unpack_small_blocks(u, level_table(a->type)); /* Q4_0 and IQ4_NL */
    }
}
