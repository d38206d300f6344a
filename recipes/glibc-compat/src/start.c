/* Starting a program, and finding the loaded file that holds an address. */
#include <link.h>
#include <unistd.h>

#include "compat.h"

typedef int main_function(int, char **, char **);
typedef void constructor(int, char **, char **);

extern int __libc_start_main(main_function *, int, char **, constructor *, void (*)(void),
                             void (*)(void), void *);

static const ElfW(Phdr) *segment_of(const struct dl_phdr_info *file, ElfW(Word) type) {
    for (int i = 0; i < file->dlpi_phnum; i++)
        if (file->dlpi_phdr[i].p_type == type) return &file->dlpi_phdr[i];
    return NULL;
}

static int keep_first(struct dl_phdr_info *file, size_t size, void *first) {
    (void)size;
    *(struct dl_phdr_info *)first = (struct dl_phdr_info){
        .dlpi_addr = file->dlpi_addr, .dlpi_phdr = file->dlpi_phdr, .dlpi_phnum = file->dlpi_phnum};
    return 1;
}

static void run_constructors(int argc, char **argv, char **environment) {
    struct dl_phdr_info program;
    dl_iterate_phdr(keep_first, &program);
    const ElfW(Phdr) *dynamic = segment_of(&program, PT_DYNAMIC);
    const ElfW(Dyn) *entry = (void *)(program.dlpi_addr + dynamic->p_vaddr);

    constructor *first = NULL, **others = NULL;
    size_t count = 0;
    for (; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_INIT) first = (void *)(program.dlpi_addr + entry->d_un.d_ptr);
        if (entry->d_tag == DT_INIT_ARRAY) others = (void *)(program.dlpi_addr + entry->d_un.d_ptr);
        if (entry->d_tag == DT_INIT_ARRAYSZ) count = entry->d_un.d_val / sizeof *others;
    }
    if (first) first(argc, argv, environment);
    for (size_t i = 0; i < count; i++) others[i](argc, argv, environment);
}

/* Every glibc calls `init` if it is given, and then runs no constructors by itself. */
int compat___libc_start_main(main_function *main, int argc, char **argv, constructor *init,
                             void (*fini)(void), void (*loader_fini)(void), void *stack_end) {
    return __libc_start_main(main, argc, argv, init ? init : run_constructors, fini, loader_fini,
                             stack_end);
}
SUPPLY(__libc_start_main);

/* The start of glibc's struct dl_find_object on x86-64. The rest is reserved. */
struct found_object {
    unsigned long long flags;
    void *start, *end;
    struct link_map *link_map;
    void *unwind_table;
};

struct search {
    ElfW(Addr) address;
    struct found_object *result;
};

static int check_file(struct dl_phdr_info *file, size_t size, void *data) {
    (void)size;
    struct search *search = data;
    ElfW(Addr) start = -1, end = 0;
    int holds_address = 0;
    for (int i = 0; i < file->dlpi_phnum; i++) {
        const ElfW(Phdr) *load = &file->dlpi_phdr[i];
        if (load->p_type != PT_LOAD) continue;
        ElfW(Addr) first = file->dlpi_addr + load->p_vaddr;
        holds_address |= search->address - first < load->p_memsz;
        if (first < start) start = first;
        if (first + load->p_memsz > end) end = first + load->p_memsz;
    }
    if (!holds_address) return 0;

    const ElfW(Phdr) *unwind = segment_of(file, PT_GNU_EH_FRAME);
    *search->result = (struct found_object){
        .start = (void *)(start & -(ElfW(Addr))getpagesize()),
        .end = (void *)end,
        .unwind_table = unwind ? (void *)(file->dlpi_addr + unwind->p_vaddr) : NULL,
    };
    /* The list of files cannot change while dl_iterate_phdr is calling back. */
    for (struct link_map *map = _r_debug.r_map; map; map = map->l_next)
        if ((ElfW(Addr))map->l_ld - start < end - start) search->result->link_map = map;
    return 1;
}

int compat__dl_find_object(void *address, struct found_object *result);
FIND_IN_SYSTEM(_dl_find_object, "GLIBC_2.35")

int compat__dl_find_object(void *address, struct found_object *result) {
    if (system__dl_find_object) return system__dl_find_object(address, result);
    struct search search = {(ElfW(Addr))address, result};
    return dl_iterate_phdr(check_file, &search) ? 0 : -1;
}
SUPPLY(_dl_find_object);
