/* sha256.c - OpenSSL's SHA-256. */
#include "hub/sha256.h"

#include "base/log.h"

#include <errno.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <sys/stat.h>

static sha256_text in_hex(const unsigned char *sum)
{
    sha256_text hex;
    for (size_t i = 0; i < 32; i++)
        snprintf(hex.text + 2 * i, 3, "%02x", sum[i]);
    return hex;
}

sha256_text sha256_of(span bytes)
{
    unsigned char sum[EVP_MAX_MD_SIZE] = {0};
    EVP_Digest(bytes.data, bytes.size, sum, NULL, EVP_sha256(), NULL);
    return in_hex(sum);
}

bool sha256_of_file(const char *path, sha256_text *out, error *err)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return fail(err, "%s: %s", path, strerror(errno));
    struct stat about;
    unsigned char piece[1 << 17], sum[EVP_MAX_MD_SIZE];
    progress shown = progress_start("computing SHA-256");
    EVP_MD_CTX *state = EVP_MD_CTX_new();
    bool ok = state && EVP_DigestInit_ex(state, EVP_sha256(), NULL) && fstat(fileno(file), &about) == 0;
    for (size_t done = 0; ok && !feof(file);) {
        size_t got = fread(piece, 1, sizeof piece, file);
        ok = !ferror(file) && EVP_DigestUpdate(state, piece, got);
        done += got;
        progress_update(&shown, (double)done / (double)(about.st_size + 1)); /* the file can be empty */
    }
    ok = (ok && EVP_DigestFinal_ex(state, sum, NULL)) || fail(err, "%s: %s", path, strerror(errno));
    progress_end(&shown);
    if (ok)
        *out = in_hex(sum);
    EVP_MD_CTX_free(state);
    fclose(file);
    return ok;
}
