/* Runs a fuzz target on the files that are named, in builds without libFuzzer. */
#include "fuzz.h"

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        buffer input = {0};
        fprintf(stderr, "%s\n", argv[i]);
        REQUIRE(buffer_read_file(&input, argv[i], SIZE_MAX, &(error){0}));
        LLVMFuzzerTestOneInput((const uint8_t *)buffer_span(&input).data, input.size);
        buffer_free(&input);
    }
    printf("%d inputs\n", argc - 1);
    return 0;
}
