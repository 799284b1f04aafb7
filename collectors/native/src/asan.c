/* A program built with AddressSanitizer refuses to start unless the sanitizer is its first library,
 * which under any preload it is not. The check guards the sanitizer's interceptors, and this
 * library exports nothing that would hide one. */
#include <link.h>

#include "common.h"

/* This runs while the library is being relocated, when nothing else can be called yet. */
#define EARLY __attribute__((no_sanitize("address", "thread", "undefined")))

EXPORT const char *__asan_default_options(void);
EXPORT EARLY const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

static struct link_map *own_map;
static char *own_name;

static EARLY bool contains(const char *text, const char *part) {
    for (; *text; text++) {
        size_t same = 0;
        while (part[same] && text[same] == part[same]) same++;
        if (!part[same]) return true;
    }
    return false;
}

static void restore_name(void) {
    if (own_name) own_map->l_name = own_name;
}

/* A program's own __asan_default_options replaces ours. But the check passes over libraries that
 * have no name, so this one has none until its constructors run. The check comes before any
 * constructor, and only the resolver of an indirect function comes earlier. */
static EARLY function hide_name(void) {
    for (struct link_map *map = _r_debug.r_map; map; map = map->l_next) {
        if (map->l_ld == _DYNAMIC) own_map = map;
        bool is_sanitizer =
            contains(map->l_name, "libasan.so") || contains(map->l_name, "libclang_rt.asan");
        if (is_sanitizer && own_map && !own_name) {
            own_name = own_map->l_name;
            own_map->l_name = "";
        }
    }
    return restore_name;
}

static void show_name(void) __attribute__((ifunc("hide_name")));

__attribute__((constructor(101))) static void on_load(void) { show_name(); }
