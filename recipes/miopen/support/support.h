/* librocforge-miopen lets a MIOpen that was built for /usr or /opt/rocm work from any prefix.
 *
 * adapt.py renames some of MIOpen's imports, so that where MIOpen called X it now calls
 * rocforge_miopen_X in this library. Nothing else in the process is affected, and no environment
 * variable is set. The library holds all that it needs, so it also works when copied into a wheel.
 */
#pragma once

#define _GNU_SOURCE
#define __HIP_PLATFORM_AMD__

#define EXPORTED __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof *(array))

/* Defines `name` as the text of a file, which the assembler looks for in its -I folders. */
#define EMBED(name, file)                                                                \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" file "\"\n.byte 0\n.popsection"); \
    extern const char name[] __attribute__((visibility("hidden")))
