/* Lets a program count its own MPI calls, as the truth to compare a recording with. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct {
    const char *name;
    long count;
} tallies[128];

static inline void tally(const char *name) {
    int i = 0;
    while (tallies[i].name && strcmp(tallies[i].name, name)) i++;
    tallies[i].name = name;
    tallies[i].count++;
}

static inline void print_tallies(void) {
    for (int i = 0; tallies[i].name; i++) {
        printf("count %s %ld\n", tallies[i].name, tallies[i].count);
        fflush(stdout);
    }
}

#define CALL(name, ...) (tally("MPI_" #name), MPI_##name(__VA_ARGS__))
#define CHECK(condition)                                                                           \
    if (!(condition)) printf("wrong result at line %d\n", __LINE__), exit(1)
