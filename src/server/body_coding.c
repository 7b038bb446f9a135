#include "server/body_coding.h"

#include "base/shortage.h"

#include <assert.h>
#include <strings.h>
#include <zstd.h>
#include <zstd_errors.h>
#define ZLIB_CONST
#include <zlib.h>

#define GZIP_OR_ZLIB_HEADER 32 /* added to zlib's window bits, it accepts either header */

static bool is_named(span name, const char *word)
{
    return name.size == strlen(word) && strncasecmp(name.data, word, name.size) == 0;
}

body_coding body_coding_named(span name)
{
    name = span_trim(name);
    if (!name.size || is_named(name, "identity"))
        return CODING_NONE;
    if (is_named(name, "gzip") || is_named(name, "x-gzip") || is_named(name, "deflate"))
        return CODING_ZLIB;
    return is_named(name, "zstd") ? CODING_ZSTD : CODING_UNKNOWN;
}

static body_outcome damaged(const char *cause, bool lacks_memory, error *err)
{
    if (lacks_memory)
        shortage_note();
    error_set(err, "the body cannot be decoded as its Content-Encoding says: %s", cause);
    return BODY_DAMAGED;
}

/* Decoding in one call uses the output as its window, so the window that the data asks for, which can be
 * huge, is never allocated. */
static body_outcome decode_zstd(span coded, char *out, size_t room, size_t *size, error *err)
{
    *size = ZSTD_decompress(out, room, coded.data, coded.size);
    ZSTD_ErrorCode code = ZSTD_getErrorCode(*size);
    if (code == ZSTD_error_no_error)
        return BODY_DECODED;
    if (code == ZSTD_error_dstSize_tooSmall)
        return BODY_TOO_LARGE;
    return damaged(ZSTD_getErrorString(code), code == ZSTD_error_memory_allocation, err);
}

static body_outcome decode_zlib(span coded, char *out, size_t room, size_t *size, error *err)
{
    z_stream z = {.next_in = (const Bytef *)coded.data,
                  .avail_in = (uInt)coded.size,
                  .next_out = (Bytef *)out,
                  .avail_out = (uInt)room};
    int status = inflateInit2(&z, MAX_WBITS + GZIP_OR_ZLIB_HEADER);
    while (status == Z_OK) {
        status = inflate(&z, Z_FINISH);
        if (status == Z_STREAM_END && z.avail_in) /* gzip can have several members */
            status = inflateReset(&z);
    }
    const char *cause = z.msg ? z.msg : zError(status);
    inflateEnd(&z);
    *size = room - z.avail_out;
    if (status == Z_STREAM_END)
        return BODY_DECODED;
    if (status == Z_BUF_ERROR) /* the output or the input ran out */
        return z.avail_out == 0 ? BODY_TOO_LARGE : damaged("it is cut short", false, err);
    return damaged(cause, status == Z_MEM_ERROR, err);
}

body_outcome body_decode(body_coding coding, span coded, char *out, size_t room, size_t *size, error *err)
{
    assert(coding == CODING_ZLIB || coding == CODING_ZSTD);
    if (coding == CODING_ZSTD)
        return decode_zstd(coded, out, room, size, err);
    return decode_zlib(coded, out, room, size, err);
}
