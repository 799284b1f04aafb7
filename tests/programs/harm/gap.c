/* Calls a plug-in that is loaded into the gap between two of this program's own segments. */
#include "common.h"

int plugin_loaded(void) { return -1; }

int main(int count, char **words) {
    MPI_Init(&count, &words);
    long (*plugin_write)(int) = (long (*)(int))dlsym(dlopen("./low.so", RTLD_NOW), "plugin_write");
    CHECK((char *)main < (char *)plugin_write && (char *)plugin_write < (char *)&stdout);
    CHECK(plugin_write(new_file("data")) == 1);
    return MPI_Finalize();
}
