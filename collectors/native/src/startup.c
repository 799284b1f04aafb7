/* What happens as the library loads. This is the top layer, which connects the others. */
#include <errno.h>
#include <stdlib.h>

#include "bridge.h"
#include "hooks.h"
#include "mpi_calls.h"
#include "process.h"
#include "sensor_hooks.h"
#include "serial.h"

__attribute__((constructor)) static void on_load(void) {
    int saved = errno;
    if (process_allow(getenv("VAPRO_DIR"))) {
        sensor_hooks_start();
        hooks_start((struct starting_hooks){
            .mpi = mpi_hooks, .is_torch_lookup = bridge_prepare, .start_torch = bridge_start});
        if (serial_enable() && process_start_plain()) serial_begin();
    }
    errno = saved;
}
