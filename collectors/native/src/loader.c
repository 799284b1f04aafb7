/* The loader has two locks. The one behind dl_iterate_phdr does not keep other threads from
 * relocating, and stays locked in a forked child. The one behind dlopen and dlsym has neither
 * fault, and dlsym holds it while it calls the resolver of an indirect function. So the collector
 * looks up an indirect function of its own, and works inside the resolver. */
#include "loader.h"

#include <dlfcn.h>
#include <errno.h>
#include <gnu/libc-version.h>

#include "text.h"
#include "tsan.h"

#define PROGRAM_HEADERS_REQUEST 11 /* RTLD_DI_PHDR, from glibc 2.36 */
#define MAX_MAP_WORDS 128

struct thread_calls thread_calls;
struct object loaded[MAX_OBJECTS];
size_t loaded_count;

/* Where an older loader keeps the program headers in its link_map. */
struct header_fields {
    const ElfW(Phdr) * headers;
    word entry;
    ElfW(Half) count;
};

struct task {
    void (*work)(void *);
    void *data;
};

extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));

static void *(*libc_dlsym)(void *, const char *);
static int (*libc_dlinfo)(void *, int, void *);
static const struct link_map *own_map;
static size_t header_fields_at;
static bool working;
static __thread const struct task *pending;

static void do_nothing(void) {}

static function run_pending(void) {
    const struct task *task = pending;
    if (task && !exchange(working, true)) {
        tsan_hide();
        task->work(task->data);
        tsan_show();
        release(working, false);
    }
    return do_nothing;
}

EXPORT void vapro_inside_loader_v1(void) __attribute__((ifunc("run_pending")));

void loader_run(void (*work)(void *), void *data) {
    if (pending) return;
    int saved = errno;
    pending = &(struct task){work, data};
    libc_dlsym(RTLD_DEFAULT, "vapro_inside_loader_v1");
    pending = NULL;
    errno = saved;
}

bool loader_reset(void) { return exchange(working, false); }

uint64_t loader_digest(void) {
    uint64_t digest = 0;
    for (const struct link_map *map = _r_debug.r_map; map; map = map->l_next)
        digest = mix(mix(digest, (word)map), (word)map->l_ld);
    return digest;
}

static void read_object(struct object *object, struct link_map *map) {
    struct header_fields fields = {0};
    if (header_fields_at) {
        fields = *(struct header_fields *)((word)map + header_fields_at);
    } else {
        int count = libc_dlinfo(map, PROGRAM_HEADERS_REQUEST, &fields.headers);
        fields.count = count > 0 ? (ElfW(Half))count : 0;
    }
    object_read(object, map, fields.headers, fields.count);
}

void loader_read_objects(void) {
    loaded_count = 0;
    for (struct link_map *map = _r_debug.r_map; map && loaded_count < MAX_OBJECTS;
         map = map->l_next)
        read_object(&loaded[loaded_count++], map);
}

word first_definition(const char *name) {
    word address = 0;
    for (size_t i = 0; i < loaded_count && !address; i++) address = object_symbol(&loaded[i], name);
    return address;
}

/* Before glibc 2.36 the fields are private, but we know what they hold for this library. */
static bool find_header_fields(void) {
    if (number_after(gnu_get_libc_version(), "2.") >= 36) return true;
    word headers = (word)&__ehdr_start + __ehdr_start.e_phoff;
    for (size_t at = 0; at < MAX_MAP_WORDS * sizeof(word); at += sizeof(word)) {
        const struct header_fields *fields = (void *)((word)own_map + at);
        if ((word)fields->headers == headers && fields->count == __ehdr_start.e_phnum)
            return (header_fields_at = at);
    }
    return false;
}

static void bind_thread_calls(void *complete) {
    loader_read_objects();
#define BIND(field, name)                                                                          \
    (thread_calls.field = (__typeof__(thread_calls.field))first_definition(name))
    *(bool *)complete = BIND(create, "pthread_create") && BIND(join, "pthread_join") &&
                        BIND(create_key, "pthread_key_create") &&
                        BIND(set_key, "pthread_setspecific");
}

bool loader_start(void) {
    /* This needs no lock, since it ends among the objects that stay for good. Another tool's dlsym
     * will not do: it may take a lock of its own. */
    for (struct link_map *map = _r_debug.r_map; map && !(own_map && libc_dlsym);
         map = map->l_next) {
        struct object object;
        object_read(&object, map, NULL, 0);
        if (map->l_ld == _DYNAMIC) own_map = map;
        if (libc_dlsym) continue;
        if (starts_with(object.soname, "libc.so") || starts_with(object.soname, "libdl.so")) {
            libc_dlsym = (__typeof__(libc_dlsym))object_symbol(&object, "dlsym");
            libc_dlinfo = (__typeof__(libc_dlinfo))object_symbol(&object, "dlinfo");
        }
    }
    bool complete = false;
    if (own_map && libc_dlsym && libc_dlinfo && find_header_fields())
        loader_run(bind_thread_calls, &complete);
    return complete;
}

const char *loader_own_path(void) { return own_map->l_name; }
