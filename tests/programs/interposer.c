/* Another profiler: counts one MPI call through PMPI, and one libc call through RTLD_NEXT. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

static long barriers, syncs;

int PMPI_Barrier(void *comm) __attribute__((weak));
int MPI_Barrier(void *comm) { return barriers++, PMPI_Barrier(comm); }

int fsync(int fd) { return syncs++, ((int (*)(int))dlsym(RTLD_NEXT, "fsync"))(fd); }

__attribute__((destructor)) static void report(void) {
    if (barriers || syncs) printf("interposer saw %ld barriers, %ld syncs\n", barriers, syncs);
}
