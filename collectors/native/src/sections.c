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
    if (!t) return;
    /* A float's bits keep both fractions and huge amounts in four bytes. */
    union {
        float amount;
        uint32_t bits;
    } declared = {work > 0 && work < 1e38 ? (float)work : 0};
    struct row row = {.site = site_of_section(op, name, length), .bytes = declared.bits};
    call_begin_at(t, &row);
    row.end = row.start;
    emit(t, &row);
    call_end(t, &row);
}
