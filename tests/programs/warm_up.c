/* Preloaded, it makes a brief program use enough CPU time to be recorded by --serial. */
#include <time.h>

__attribute__((constructor)) static void warm_up(void) {
    while (clock() < CLOCKS_PER_SEC * 0.3) continue;
}
