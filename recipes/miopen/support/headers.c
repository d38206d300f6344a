/* Gives hiprtc the headers that MIOpen's kernels would otherwise look for on the system. */
#include "headers.h"

EMBED(rocrand_common, "rocrand/rocrand_common.h");
EMBED(rocrand_xorwow, "rocrand/rocrand_xorwow.h");
EMBED(rocrand_tables, "rocrand/rocrand_xorwow_precomputed.h");
EMBED(initializer_list, "initializer_list");
EMBED(type_traits, "type_traits");

static const struct {
    const char *name, *text;
} headers[] = {
    {"rocrand/rocrand_common.h", rocrand_common},
    {"rocrand/rocrand_xorwow.h", rocrand_xorwow},
    {"rocrand/rocrand_xorwow_precomputed.h", rocrand_tables},
    {"initializer_list", initializer_list},
    {"type_traits", type_traits},
    /* MIOpen has its own versions of these two. */
    {"limits", "#include \"miopen_limits.hpp\"\n"},
    {"utility", "#include \"miopen_utility.hpp\"\n"},
    /* hiprtc has already declared what kernels use of these two. */
    {"hip/hip_runtime.h", "\n"},
    {"math.h", "\n"},
};

hiprtcResult rocforge_miopen_hiprtcCreateProgram(hiprtcProgram *program, const char *source,
                                                 const char *name, int count, const char **texts,
                                                 const char **names) {
    const char *all_texts[count + COUNT(headers)], *all_names[count + COUNT(headers)];
    for (int i = 0; i < count; i++) all_texts[i] = texts[i], all_names[i] = names[i];
    for (size_t i = 0; i < COUNT(headers); i++, count++)
        all_texts[count] = headers[i].text, all_names[count] = headers[i].name;
    return hiprtcCreateProgram(program, source, name, count, all_texts, all_names);
}
