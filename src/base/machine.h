/* machine.h - what this process may really use, container limits included.
 *
 * Any thread may call these, and the affinity mask that counts is the caller's. The processors' topology is
 * read once and kept; limits and free memory are read at each call. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

/* Whole cores, and bytes. Either is SIZE_MAX where there is no limit. */
typedef struct {
    size_t cores, free_memory;
} container_limits;

/* From control groups of either version. `root` holds proc/ and sys/, and is "" for the real ones. */
container_limits machine_container_limits(const char *root);

/* Physical cores within the affinity mask and the CPU quota; at least 1. */
int machine_cores(void);

/* If `threads` and their caller are as many as the cores in the affinity mask, binds each to a core of its
 * own, in the order of the caches that they share. The first core is left for the caller, which stays free,
 * since threads that it starts would inherit its binding. Fewer threads may be sharing the machine with
 * another program, and are left to the system. Returns whether it bound them. */
bool machine_pin_threads(const pthread_t *threads, int count);

/* Any thread takes any task, so memory is best spread evenly over the cores' NUMA nodes. Sets that for this
 * thread and those that it starts, unless a policy is already set. Returns over how many nodes, or 0. */
int machine_interleave_memory(void);

/* Bytes that can be had without swapping. The system's file cache counts as free. SIZE_MAX if it
 * is not known. */
size_t machine_free_memory(void);

/* The unused bytes of what the firmware has set aside for an AMD GPU at this PCI address; 0 for any other. */
size_t machine_free_video_memory(const char *pci_address);

/* Where devices and sensors are described: /sys, unless $LAGOON_SYSFS stands in for it. */
const char *machine_sysfs(void);

/* The number, in decimal or with 0x, that follows the first `label` in one of the kernel's text files. With a
 * label of "" it is the file's first. SIZE_MAX if it is absent, negative, or a word such as "max". */
size_t machine_read_number(const char *folder, const char *name, const char *label);
