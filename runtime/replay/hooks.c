// Loaded ahead of Metalium's library, whose own calls of four functions then pass through here.
// capturing.py defines their mangled names. Exceptions only cross these frames, never Python's.
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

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

struct string {
    const char* text;
    size_t size, room[2];
};
struct strings {
    struct string *begin, *end;
};

// A kernel is compiled only once, so its command is kept beside its binary. This runs in threads
// for which Python waits, and so cannot call back.
_Bool RUN_COMPILER(struct strings* words, struct string* folder, struct string* log) {
    ORIGINAL(RUN_COMPILER);
    _Bool compiles = 0;
    for (struct string* word = words->begin; word != words->end; word++) compiles |= !strcmp(word->text, "-c");
    char path[4096];
    snprintf(path, sizeof path, "%s/command", folder->text);
    FILE* file = compiles && strstr(path, "/kernels/") ? fopen(path, "w") : NULL;
    if (file) {
        for (struct string* word = words->begin; word != words->end; word++) fwrite(word->text, 1, word->size + 1, file);
        fclose(file);
    }
    return original(words, folder, log);
}
