/* A stencil whose every point goes through a tiny function. It prints the CPU time of its loop. */
#include <stdio.h>
#include <time.h>

#define POINTS 200000

static double field[POINTS], next[POINTS];

static double mean(double left, double right) { return (left + right) / 2; }

static void sweep(const double *from, double *to) {
    for (int i = 1; i < POINTS - 1; i++) to[i] = mean(from[i - 1], from[i + 1]) + 1;
}

int main(void) {
    clock_t start = clock();
    for (int step = 0; step < 800; step++) sweep(field, next), sweep(next, field);
    printf("%f\n", (double)(clock() - start) / CLOCKS_PER_SEC);
    return field[POINTS / 2] < 0;
}
