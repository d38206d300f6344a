/* The driver's ioctls. The numbers and layouts are the kernel's stable interface. They are spelt
 * out here because old systems lack linux/kfd_ioctl.h, and on new ones it needs libdrm's headers.
 * Each structure ends at the last field that is used: the kernel's grow from version to version. */
#include "dry_run.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/falloc.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

enum request {
    GET_VERSION = 0x01,
    CREATE_QUEUE = 0x02,
    DESTROY_QUEUE = 0x03,
    SET_MEMORY_POLICY = 0x04,
    GET_CLOCK_COUNTERS = 0x05,
    UPDATE_QUEUE = 0x07,
    CREATE_EVENT = 0x08,
    DESTROY_EVENT = 0x09,
    SET_EVENT = 0x0a,
    RESET_EVENT = 0x0b,
    WAIT_EVENTS = 0x0c,
    SET_SCRATCH_BACKING_VA = 0x11,
    GET_TILE_CONFIG = 0x12,
    SET_TRAP_HANDLER = 0x13,
    GET_PROCESS_APERTURES = 0x14,
    ACQUIRE_VM = 0x15,
    ALLOC_MEMORY = 0x16,
    FREE_MEMORY = 0x17,
    MAP_MEMORY = 0x18,
    UNMAP_MEMORY = 0x19,
    SET_CU_MASK = 0x1a,
    SET_XNACK_MODE = 0x21,
    AVAILABLE_MEMORY = 0x23,
};

struct aperture {
    uint64_t base, limit;
};

struct apertures {
    struct aperture lds, scratch, gpuvm;
    uint32_t gpu_id;
};

union arguments {
    struct { uint32_t major, minor; } version;
    struct { uint64_t gpu, cpu, system, frequency; } clocks;
    struct { struct apertures *list; uint32_t count; } apertures;
    struct { uint64_t address, size, handle, mmap_offset; uint32_t gpu_id, flags; } allocation;
    struct { uint64_t handle, devices; uint32_t count, mapped; } mapping;
    struct {
        uint64_t ring, write_index, read_index, doorbell;
        uint32_t ring_bytes, gpu_id, type, percentage, priority, id;
    } queue;
    struct { uint64_t page; uint32_t trigger, type, auto_reset, node, id, slot; } event;
    struct { uint64_t events; uint32_t count, for_all, timeout, result; } wait;
    uint64_t handle, available_bytes;
    uint32_t queue_id;
    int32_t xnack;
};

enum {
    GPU_ID = 1000, /* The topology gives the same. */
    EVENT_SLOTS = 4096,
    QUEUE_TYPE_AQL = 2,
    ALLOCATED_BY_USER = 1 << 2,
    WAIT_TIMED_OUT = 1,
    PAGE_BITS = 12,
    LENGTH_BITS = 29,
};

/* The runtime may take all of the low 32 bits for the doorbell's place in its page. */
static const uint64_t DOORBELLS = 1ull << 40;

static void list_apertures(union arguments *a) {
    if (a->apertures.count)
        a->apertures.list[0] = (struct apertures){
            .lds = {1ull << 48, (1ull << 48) + UINT32_MAX},
            .scratch = {2ull << 48, (2ull << 48) + UINT32_MAX},
            .gpuvm = {1 << 24, (1ull << 47) - 1},
            .gpu_id = GPU_ID,
        };
    a->apertures.count = 1;
}

/* A handle holds its allocation's first page and number of pages, so no table is needed. */
static void allocate(union arguments *a) {
    uint64_t pages = (a->allocation.size + (1 << PAGE_BITS) - 1) >> PAGE_BITS;
    if (a->allocation.flags & ALLOCATED_BY_USER) pages = 0;
    a->allocation.handle = a->allocation.address >> PAGE_BITS << LENGTH_BITS | pages;
    a->allocation.mmap_offset = a->allocation.address;
}

static void release(uint64_t handle) {
    uint64_t first = handle >> LENGTH_BITS, pages = handle & ((1 << LENGTH_BITS) - 1);
    int mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    if (pages) fallocate(device_memory(), mode, first << PAGE_BITS, pages << PAGE_BITS);
}

static int create_queue(union arguments *a) {
    if (a->queue.type != QUEUE_TYPE_AQL) return EINVAL;
    int id = add_queue(a->queue.ring, a->queue.ring_bytes, a->queue.read_index);
    a->queue.id = id;
    a->queue.doorbell = DOORBELLS + 8 * id;
    return id < 0 ? ENOMEM : 0;
}

/* Returns 0, or the value for errno. */
static int answer(enum request request, union arguments *a) {
    static uint32_t events;
    switch (request) {
    case GET_VERSION:
        a->version.major = 1;
        a->version.minor = 11;
        return 0;
    case GET_CLOCK_COUNTERS:
        a->clocks.gpu = a->clocks.cpu = a->clocks.system = nanoseconds();
        a->clocks.frequency = 1000000000;
        return 0;
    case GET_PROCESS_APERTURES:
        list_apertures(a);
        return 0;
    case ALLOC_MEMORY:
        allocate(a);
        return 0;
    case FREE_MEMORY:
        release(a->handle);
        return 0;
    case MAP_MEMORY:
    case UNMAP_MEMORY:
        a->mapping.mapped = a->mapping.count;
        return 0;
    case AVAILABLE_MEMORY:
        a->available_bytes = 15ull << 30;
        return 0;
    case CREATE_QUEUE:
        return create_queue(a);
    case DESTROY_QUEUE:
        remove_queue(a->queue_id);
        return 0;
    case CREATE_EVENT:
        a->event.id = a->event.trigger = __atomic_add_fetch(&events, 1, __ATOMIC_RELAXED);
        a->event.slot = a->event.id % EVENT_SLOTS;
        return 0;
    case WAIT_EVENTS: /* There are no interrupts. After a timeout the runtime reads its signals. */
        usleep(1000);
        a->wait.result = WAIT_TIMED_OUT;
        return 0;
    case SET_XNACK_MODE: /* A negative mode asks for the current one. */
        if (a->xnack < 0) a->xnack = 0;
        return 0;
    case ACQUIRE_VM:
    case DESTROY_EVENT:
    case GET_TILE_CONFIG:
    case RESET_EVENT:
    case SET_CU_MASK:
    case SET_EVENT:
    case SET_MEMORY_POLICY:
    case SET_SCRATCH_BACKING_VA:
    case SET_TRAP_HANDLER:
    case UPDATE_QUEUE:
        return 0;
    }
    write_log("unanswered 0x%02x\n", request);
    return EINVAL;
}

static int is_device(int fd) {
    struct stat file, device;
    return !fstat(fd, &file) && !fstat(device_memory(), &device) && file.st_dev == device.st_dev &&
           file.st_ino == device.st_ino;
}

EXPORTED int ioctl(int fd, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *arguments = va_arg(rest, void *);
    va_end(rest);
    if (_IOC_TYPE(request) != 'K' || !is_device(fd)) return REAL(ioctl)(fd, request, arguments);
    int error = answer(_IOC_NR(request), arguments);
    if (error) errno = error;
    return error ? -1 : 0;
}
