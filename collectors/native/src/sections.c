/* The entry point behind vapro.h, vapro.f90 and vapro.section. */
#include "mpi_abi.h"
#include "process.h"
#include "recorder.h"

static bool start_recording(void) {
    int started = 0;
    if (is_nested() || !process_may_record()) return false;
    /* An MPI program is recorded from MPI_Init, when its rank is known. */
    if (abi.name && (abi.initialized(&started) || !started)) return false;
    return process_start_plain();
}

EXPORT void vapro_mark_v1(int begins, const char *name, size_t length, double work);

EXPORT void vapro_mark_v1(int begins, const char *name, size_t length, double work) {
    if (!name || (!acquire(recording) && !start_recording())) return;
    enum operation op = begins ? OP_section_begin : OP_section_end;
    struct thread *t = enter(op);
    if (t) record_mark(t, site_of_section(op, name, length), work);
}
