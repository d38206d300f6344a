/* A stand-in for one of ROCm's libraries. ENTRY, STRINGS and BUNDLES are given when compiling. */
const char *const standin_strings = STRINGS;

int ENTRY(double *vector) { return vector == 0; }

struct record {
    unsigned magic, version;
    const void *bundle, *unused;
};

void **__hipRegisterFatBinary(const struct record *record);

/* Embeds the file N.bundle and registers it with HIP, as code from hipcc does. */
#define EMBED(N)                                                                          \
    __asm__(".pushsection .hip_fatbin,\"a\",@progbits\n.p2align 12\n"                     \
            "bundle" #N ": .incbin \"" #N ".bundle\"\n.popsection");                      \
    extern const char bundle##N[] __attribute__((visibility("hidden")));                  \
    static struct record record##N __attribute__((section(".hipFatBinSegment"), aligned(8))) = { \
        0x48495046, 1, bundle##N, 0};                                                     \
    __attribute__((constructor)) static void register##N(void) {                          \
        __hipRegisterFatBinary(&record##N);                                               \
    }

#if BUNDLES > 0
EMBED(0)
#endif
#if BUNDLES > 1
EMBED(1)
#endif
