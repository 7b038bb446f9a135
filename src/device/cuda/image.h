/* image.h - the compiled kernels, which cmake/ puts into the program as constant data. */
#pragma once

/* A fat binary: machine code for each of the targets, and PTX that the driver compiles for later cards. */
extern const unsigned char cuda_image[];

/* Such as "13.0, for sm_75 sm_80". */
extern const char cuda_image_description[];
