/* filler CALLS MB: makes many calls, and then saves a result of that size. */
#include "common.h"

int main(int count, char **words) {
    static char block[1000000];
    char name[32];
    MPI_Init(&count, &words);
    for (int i = 0; i < atoi(words[1]); i++) {
        SEND(i * 7919 % 30000);
        if (i % 10000 == 0) usleep(5000);
    }
    MPI_Finalize();
    sprintf(name, "disk/result-%d", getpid());
    int file = new_file(name);
    for (int i = 0; i < atoi(words[2]); i++)
        CHECK(write(file, block, sizeof block) == sizeof block);
    return 0;
}
