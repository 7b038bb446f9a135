/* fuzz.h - what the fuzz targets share. A target aborts where a property does not hold. */
#pragma once

#include "chat/chat.h"

#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_fail(const char *condition, const char *file, int line);

/* The first byte of an input chooses among a target's modes. */
int fuzz_take_mode(span *input, int modes);

/* The demo model, opened once. */
chat *fuzz_chat(void);

/* A file in memory, extended with zeros to `size`. The next call replaces it. */
const char *fuzz_file(span contents, size_t size);

/* Answers with seeded random logits in place of the model's. False if the reply failed. */
bool fuzz_reply(const request *asked, uint64_t seed, transcript *said, finish_reason *finish);

/* A reply_sink's function, for a transcript. */
void fuzz_record(void *said, reply_part part, span text);

/* Its text is UTF-8, and each call that was not cut off has a JSON object. */
void fuzz_check_transcript(const transcript *said, finish_reason finish);
