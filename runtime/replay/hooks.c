// Loaded ahead of Metalium's library, whose own calls of three functions then pass through here.
// recorder.py defines their mangled names. Exceptions only cross these frames, never Python's.
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

#define NAME_OF(symbol) #symbol
#define ORIGINAL(symbol)                                                                           \
    static __typeof__(&symbol) original;                                                           \
    if (!original) original = dlsym(dlopen("libtt_metal.so", RTLD_NOW | RTLD_NOLOAD), NAME_OF(symbol))

// Each step of a launch returns whether to enqueue the workload, and to come back for another.
int (*on_launch)(int step);
void (*on_write)(size_t x, size_t y, uint64_t address, uint32_t size);
void (*on_tensor)(void* tensor);

void ENQUEUE(void* queue, void* workload, _Bool blocking) {
    ORIGINAL(ENQUEUE);
    for (int step = 0; on_launch(step); step++) original(queue, workload, blocking);
}

struct core {
    size_t x, y, chip;
};

void WRITE_CORE(void* cluster, const void* data, uint32_t size, struct core core, uint64_t address, uint64_t order) {
    ORIGINAL(WRITE_CORE);
    if (on_write) on_write(core.x, core.y, address, size);
    original(cluster, data, size, core, address, order);
}

void NEW_TENSOR(void* tensor, void* buffer, void* spec, void* topology) {
    ORIGINAL(NEW_TENSOR);
    original(tensor, buffer, spec, topology);
    on_tensor(tensor);
}
