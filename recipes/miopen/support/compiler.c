/* Compiles the kernels of a MIOpen that was built without comgr.
 *
 * Such a MIOpen writes a kernel into a temporary folder and passes popen the command
 *
 *     cd FOLDER; COMPILER OPTION... SOURCE -o FOLDER/OUTPUT
 *
 * where COMPILER is a clang of the machine that built it. This file does the same work with hiprtc
 * and comgr, as other builds of MIOpen do.
 */
#include "headers.h"

#include <amd_comgr/amd_comgr.h>
#include <errno.h>
#include <miopen/config.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

EMBED(opencl_header, "opencl-c-base.h");

enum { MOST_OPTIONS = 1024 };

struct job {
    const char *folder, *source, *output, *gpu;
    bool is_opencl;
    const char *options[MOST_OPTIONS];
    size_t count;
};

struct bytes {
    char *data;
    size_t size;
};

static bool fail(const char *subject, const char *reason) {
    fprintf(stderr, "MIOpen cannot compile a kernel: %s: %s\n", subject, reason);
    return false;
}

/* Returns `size` zeroed bytes and one more, so that text in them always has an end. */
static struct bytes allocate(size_t size) {
    struct bytes bytes = {calloc(size + 1, 1), size};
    if (!bytes.data) abort();
    return bytes;
}

static char *joined(const char *first, const char *second, const char *third) {
    char *text;
    if (asprintf(&text, "%s%s%s", first, second, third) < 0) abort();
    return text;
}

static void add(struct job *job, const char *option) { job->options[job->count++] = option; }

/* ---- Reading the command ---- */

static const char *after(const char *word, const char *start) {
    return strncmp(word, start, strlen(start)) ? NULL : word + strlen(start);
}

/* Cuts `command` up in place. MIOpen quotes nothing, so only the folder can hold a space. */
static bool parse(char *command, struct job *job) {
    char *words = strstr(command, "; " HIP_OC_COMPILER " ");
    if (!words) words = strstr(command, "; " MIOPEN_HIP_COMPILER " ");
    char *output = words ? strstr(words, " -o ") : NULL;
    if (!output || !after(command, "cd ")) return false;
    *words = *output = '\0';
    job->folder = command + strlen("cd ");
    job->output = output + strlen(" -o ");

    char *rest = strchr(words + strlen("; "), ' ');
    for (const char *word; rest && (word = strtok_r(rest, " ", &rest));) {
        if (job->count > MOST_OPTIONS - 16) return false;
        if (!strcmp(word, "-x") || !strcmp(word, "-target") || !strcmp(word, "-isystem")) {
            const char *value = strtok_r(rest, " ", &rest);
            job->is_opencl |= value && !strcmp(value, "cl");
        } else if (after(word, "-mcpu=") || after(word, "--cuda-gpu-arch=")) {
            job->gpu = strchr(word, '=') + 1;
        } else if (!*rest) {
            job->source = word;
        } else if (strcmp(word, "-c") && strcmp(word, "-I.") && strcmp(word, "--hip-link") &&
                   strcmp(word, "--cuda-device-only")) {
            add(job, word);
        }
    }
    return job->gpu && job->source;
}

/* ---- HIP kernels, with hiprtc ---- */

static bool compile_hip(struct job *job, const char *text, struct bytes *code) {
    hiprtcProgram program;
    hiprtcResult status = rocforge_miopen_hiprtcCreateProgram(&program, text, job->source, 0, 0, 0);
    if (status) return fail(job->source, hiprtcGetErrorString(status));

    char *gpu = joined("--offload-arch=", job->gpu, ""), *headers = joined("-I", job->folder, "");
    add(job, gpu);
    add(job, headers);
    add(job, "-DMIOPEN_DONT_USE_HIP_RUNTIME_HEADERS");
    size_t size = 0;
    status = hiprtcCompileProgram(program, job->count, job->options);
    (status ? hiprtcGetProgramLogSize : hiprtcGetCodeSize)(program, &size);
    *code = allocate(size);
    (status ? hiprtcGetProgramLog : hiprtcGetCode)(program, code->data);
    hiprtcDestroyProgram(&program);
    free(gpu);
    free(headers);
    return !status || fail(job->source, code->data);
}

/* ---- OpenCL kernels, with comgr ---- */

static void add_file(amd_comgr_data_set_t set, amd_comgr_data_kind_t kind, const char *name,
                     const char *text) {
    amd_comgr_data_t data;
    amd_comgr_create_data(kind, &data);
    amd_comgr_set_data(data, strlen(text), text);
    amd_comgr_set_data_name(data, name);
    amd_comgr_data_set_add(set, data);
    amd_comgr_release_data(data);
}

static struct bytes file_of(amd_comgr_data_set_t set, amd_comgr_data_kind_t kind) {
    amd_comgr_data_t data;
    size_t size = 0;
    if (amd_comgr_action_data_get_data(set, kind, 0, &data)) return allocate(0);
    amd_comgr_get_data(data, &size, NULL);
    struct bytes bytes = allocate(size);
    amd_comgr_get_data(data, &size, bytes.data);
    amd_comgr_release_data(data);
    return bytes;
}

/* Replaces the files in `set` with what the action makes of them. */
static amd_comgr_status_t act(amd_comgr_action_kind_t action, amd_comgr_action_info_t info,
                              amd_comgr_data_set_t *set, const char **options, size_t count) {
    amd_comgr_data_set_t input = *set;
    amd_comgr_create_data_set(set);
    amd_comgr_action_info_set_option_list(info, options, count);
    amd_comgr_status_t status = amd_comgr_do_action(action, info, input, *set);
    amd_comgr_destroy_data_set(input);
    return status;
}

static bool compile_opencl(struct job *job, const char *text, struct bytes *code) {
    amd_comgr_data_set_t set;
    amd_comgr_create_data_set(&set);
    add_file(set, AMD_COMGR_DATA_KIND_SOURCE, job->source, text);
    /* comgr's precompiled OpenCL header is of no use: Debian's refers to a file in /usr/lib. */
    add_file(set, AMD_COMGR_DATA_KIND_INCLUDE, "opencl-base.h", opencl_header);
    add(job, "-includeopencl-base.h");
    add(job, "-Xclang");
    add(job, "-fdeclare-opencl-builtins");

    amd_comgr_action_info_t info;
    amd_comgr_create_action_info(&info);
    amd_comgr_action_info_set_logging(info, true);
    amd_comgr_action_info_set_language(info, AMD_COMGR_LANGUAGE_OPENCL_2_0);
    char *isa = joined("amdgcn-amd-amdhsa--", job->gpu, "");
    bool failed =
        amd_comgr_action_info_set_isa_name(info, isa) ||
        act(AMD_COMGR_ACTION_COMPILE_SOURCE_WITH_DEVICE_LIBS_TO_BC, info, &set, job->options, job->count) ||
        act(AMD_COMGR_ACTION_CODEGEN_BC_TO_RELOCATABLE, info, &set, job->options, job->count) ||
        act(AMD_COMGR_ACTION_LINK_RELOCATABLE_TO_EXECUTABLE, info, &set, NULL, 0);
    *code = file_of(set, failed ? AMD_COMGR_DATA_KIND_LOG : AMD_COMGR_DATA_KIND_EXECUTABLE);
    amd_comgr_destroy_action_info(info);
    amd_comgr_destroy_data_set(set);
    free(isa);
    return !failed || fail(job->source, code->size ? code->data : "comgr does not know this GPU");
}

/* ---- Files ---- */

static bool read_text(const char *path, char **text) {
    FILE *file = fopen(path, "re");
    if (!file) return fail(path, strerror(errno));
    size_t room = 0;
    bool is_read = getdelim(text, &room, '\0', file) > 0;
    fclose(file);
    return is_read || fail(path, "the file is empty");
}

/* Leaves no file after a failure, because MIOpen takes any file there for the compiled kernel. */
static bool write_code(const char *path, struct bytes code) {
    FILE *file = fopen(path, "we");
    if (!file) return fail(path, strerror(errno));
    bool is_whole = fwrite(code.data, 1, code.size, file) == code.size;
    if (!fclose(file) && is_whole) return true;
    fail(path, strerror(errno));
    remove(path);
    return false;
}

static bool run(struct job *job) {
    char *path = joined(job->folder, "/", job->source), *text = NULL;
    struct bytes code = {0};
    bool is_done = read_text(path, &text) &&
                   (job->is_opencl ? compile_opencl : compile_hip)(job, text, &code) &&
                   write_code(job->output, code);
    free(path);
    free(text);
    free(code.data);
    return is_done;
}

/* MIOpen learns the outcome from pclose, so a shell is still started, only to exit with it. */
EXPORTED FILE *rocforge_miopen_popen(const char *command, const char *mode) {
    struct job job = {0};
    char *copy = joined(command, "", "");
    if (parse(copy, &job)) command = run(&job) ? "exit 0" : "exit 1";
    free(copy);
    return popen(command, mode);
}
