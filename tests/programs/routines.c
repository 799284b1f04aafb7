/* Calls each kind of numerical routine once, with sizes whose work is known, and prints results. */
#include <stdio.h>
#include <stdlib.h>

#define N 300
void dgemm_(), ztrsm_(), dpotrf_(), dgeqrf_(), dgetrf_(), dgesv_();
void cblas_sgemm(int, int, int, int, int, int, float, float *, int, float *, int, float, float *,
                 int);
void cblas_dsyrk(int, int, int, int, int, double, double *, int, double, double *, int);
void *fftw_plan_dft_1d(int, void *, void *, int, unsigned);
void fftw_execute(void *);

static double a[2 * N * N], b[2 * N * N], c[2 * N * N];
static double wave[2 << 17];
static float x[N * N], y[N * N];

static void show(void) {
    double sum = 0;
    for (int i = 0; i < 2 * N * N; i++) sum += a[i] + b[i] + c[i] + y[i / 2];
    printf("%a\n", sum);
    for (int i = 0; i < 2 * N * N; i++) a[i] = x[i / 2] = 0.001, b[i] = i % 7;
    for (int i = 0; i < N; i++) a[i * (N + 1)] = a[2 * i * (N + 1)] = 2;
}

int main(void) {
    int n = N, m = 200, k = 100, few = 4, ask = -1, room = N * N, info, pivots[N];
    double alpha[2] = {1.5, 0}, beta = 0.25;
    show(), dgemm_("N", "T", &n, &m, &k, alpha, a, &n, b, &n, &beta, c, &n, 1L, 1L);
    show(), dgemm_("N", "N", &few, &few, &few, alpha, a, &n, b, &n, &beta, c, &n, 1L, 1L);
    show(), cblas_sgemm(101, 111, 111, n, n, m, 1.5f, x, n, x, n, 0.25f, y, n);
    show(), cblas_dsyrk(102, 121, 111, n, k, 1.5, a, n, 0.25, c, n);
    show(), ztrsm_("R", "U", "N", "U", &n, &m, alpha, a, &n, b, &n, 1L, 1L, 1L, 1L);
    show(), dpotrf_("U", &n, a, &n, &info, 1L);
    show(), dgeqrf_(&n, &n, a, &n, b, c, &ask, &info);
    show(), dgeqrf_(&n, &n, a, &n, b, c, &room, &info);
    show(), dgetrf_(&n, &n, a, &n, pivots, &info);
    show(), dgesv_(&n, &k, a, &n, pivots, b, &n, &info);
    show(), fftw_execute(fftw_plan_dft_1d(1 << 17, wave, wave, -1, 1 << 6));
    show();
}
