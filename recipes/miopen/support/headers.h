#pragma once
#include "support.h"

#include <hip/hiprtc.h>

EXPORTED hiprtcResult rocforge_miopen_hiprtcCreateProgram(hiprtcProgram *program, const char *source,
                                                          const char *name, int count,
                                                          const char **texts, const char **names);
