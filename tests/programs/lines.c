/* lines N: writes N lines to lines.txt, each with one fputs and one fputc. */
#include "tally.h"

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    FILE *file = fopen("lines.txt", "w");
    for (long left = atol(argv[1]); left; left--) {
        fputs(argv[1], file);
        fputc('\n', file);
    }
    CHECK(!fclose(file));
    return MPI_Finalize();
}
