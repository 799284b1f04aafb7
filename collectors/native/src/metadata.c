#include "metadata.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "clock.h"
#include "schema.h"
#include "system.h"
#include "text.h"

/* Whole names only: a prefix such as OMPI_MCA_ or SLURM_ would also take keys and tokens. */
static const char *const variables[] = {"OMP_NUM_THREADS",
                                        "OMP_PROC_BIND",
                                        "OMP_PLACES",
                                        "OMP_WAIT_POLICY",
                                        "OMP_SCHEDULE",
                                        "OMP_DYNAMIC",
                                        "GOMP_CPU_AFFINITY",
                                        "GOMP_SPINCOUNT",
                                        "KMP_AFFINITY",
                                        "KMP_BLOCKTIME",
                                        "MKL_NUM_THREADS",
                                        "MKL_DYNAMIC",
                                        "OPENBLAS_NUM_THREADS",
                                        "BLIS_NUM_THREADS",
                                        "MALLOC_ARENA_MAX",
                                        "MALLOC_TRIM_THRESHOLD_",
                                        "MALLOC_MMAP_THRESHOLD_",
                                        "GLIBC_TUNABLES",
                                        "OMPI_MCA_pml",
                                        "OMPI_MCA_btl",
                                        "OMPI_MCA_mtl",
                                        "OMPI_MCA_coll",
                                        "OMPI_MCA_io",
                                        "OMPI_MCA_mpi_yield_when_idle",
                                        "OMPI_MCA_hwloc_base_binding_policy",
                                        "MPICH_ASYNC_PROGRESS",
                                        "MPICH_GPU_SUPPORT_ENABLED",
                                        "I_MPI_FABRICS",
                                        "I_MPI_PIN",
                                        "I_MPI_PIN_DOMAIN",
                                        "UCX_TLS",
                                        "UCX_NET_DEVICES",
                                        "UCX_RNDV_THRESH",
                                        "FI_PROVIDER",
                                        "NCCL_ALGO",
                                        "NCCL_PROTO",
                                        "NCCL_IB_HCA",
                                        "NCCL_IB_DISABLE",
                                        "NCCL_P2P_DISABLE",
                                        "NCCL_SOCKET_IFNAME",
                                        "CUDA_VISIBLE_DEVICES",
                                        "ROCR_VISIBLE_DEVICES",
                                        "SLURM_JOB_ID",
                                        "SLURM_JOB_NAME",
                                        "PBS_JOBID",
                                        "LSB_JOBID",
                                        "SLURM_JOB_PARTITION",
                                        "SLURM_CPUS_PER_TASK",
                                        "SLURM_CPU_BIND_TYPE"};

/* What tells one launch from the next, where the launcher says. */
static const char *const launch_variables[] = {"PMIX_NAMESPACE", "PMI_KVSNAME", "SLURM_STEP_ID",
                                               "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"};

static const struct {
    const char *name, *role, *mode;
} operations[] = {
#define OPERATION(id, name, role, mode) {name, role, mode},
#include "operations.inc"
};

static void add_line(struct note *note, const char *field, const char *path, const char *label) {
    static char text[8192];
    read_text(path, text, sizeof text);
    char *value = strstr(text, label);
    if (!value) return;
    value += strlen(label);
    value += strspn(value, " \t:");
    value[strcspn(value, "\n")] = 0;
    note_field(note, field, value);
}

static void add_variables(struct note *note, const char *field, const char *const *names,
                          size_t count) {
    note_format(note, ",\"%s\":{", field);
    for (size_t i = 0, listed = 0; i < count; i++) {
        const char *value = getenv(names[i]);
        if (!value) continue;
        note_format(note, "%s\"%s\":", listed++ ? "," : "", names[i]);
        note_string(note, value, strnlen(value, 128));
    }
    note_format(note, "}");
}

/* Command lines are words that each end with a zero byte. An empty word ends the line. */
static const char *next_word(const char *at) { return *at ? at + strlen(at) + 1 : at; }

static const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash && slash[1] ? slash + 1 : path;
}

static bool is_python(const char *path) {
    const char *name = base_name(path);
    if (!starts_with(name, "python") && !starts_with(name, "pypy")) return false;
    name += starts_with(name, "python") ? strlen("python") : strlen("pypy");
    return !name[strspn(name, "0123456789.dmt")];
}

/* The script or module that the words after `python` run, or NULL. Only that word is ever kept,
 * since other arguments may hold secrets. `is_child` says that multiprocessing made the line. */
static const char *script_in(const char *at, bool *is_child) {
    for (; *at == '-'; at = next_word(at)) {
        if (!at[1]) return NULL; /* the script comes from standard input */
        if (!strcmp(at, "--")) {
            at = next_word(at);
            break;
        }
        if (!strcmp(at, "--check-hash-based-pycs")) {
            at = next_word(at);
            continue;
        }
        const char *option = at[1] == '-' ? NULL : strpbrk(at, "cmWX");
        if (!option) continue;
        const char *value = option + 1;
        if (!*value) value = at = next_word(at);
        if (*option == 'c') {
            *is_child = starts_with(value, "from multiprocessing.");
            return NULL;
        }
        if (*option != 'm') continue;
        /* These only start the script that follows them. */
        bool is_runner = !strcmp(value, "mpi4py") || !strcmp(value, "mpi4py.run") ||
                         !strcmp(value, "mpi4py.futures");
        const char *next = next_word(at);
        if (!is_runner || (*next == '-' && strcmp(next, "-m"))) return *value ? value : NULL;
    }
    return *at ? base_name(at) : NULL;
}

/* A binary's name, or for Python that of its script. */
static const char *program_name(void) {
    static char text[4096];
    char path[64];
    int process = getpid();
    /* A worker of multiprocessing is a child of the script, or of its fork server. */
    for (int generation = 0; generation < 4; generation++) {
        text_format(path, sizeof path, "/proc/%d/cmdline", process);
        memset(text, 0, sizeof text);
        read_text(generation ? path : "/proc/self/cmdline", text, sizeof text - 1);
        if (!is_python(text)) break;
        bool is_child = false;
        const char *script = script_in(next_word(text), &is_child);
        if (script) return script;
        if (!is_child) break;
        text_format(path, sizeof path, "/proc/%d/status", process);
        read_text(generation ? path : "/proc/self/status", text, sizeof text);
        process = (int)number_after(text, "PPid:");
    }
    return program_invocation_short_name;
}

void metadata_describe_process(void) {
    static char text[64 << 10];
    struct note note = {text, 0, sizeof text};
    struct utsname system = {0};
    char time_namespace[64] = "";
    uname(&system);
    note_format(&note, "{\"process\":%d,\"ticks_per_ms\":%lu", getpid(), ticks_per_ms);
    note_field(&note, "collector", VAPRO_VERSION);
    note_field(&note, "program", program_name());
    note_format(&note, ",\"uid\":%u", (unsigned)syscall(SYS_getuid));
    if (getenv("USER")) note_field(&note, "user", getenv("USER"));
    note_field(&note, "host", system.nodename);
    note_field(&note, "kernel", system.release);
    note_field(&note, "machine", system.machine);
    add_line(&note, "cpu", "/proc/cpuinfo", "model name");
    add_line(&note, "affinity", "/proc/self/status", "Cpus_allowed_list");
    add_line(&note, "boot_id", "/proc/sys/kernel/random/boot_id", "");
    if (readlink("/proc/self/ns/time", time_namespace, sizeof time_namespace - 1) > 0)
        note_field(&note, "time_namespace", time_namespace);
    note_format(&note, ",\"has_runqueue\":%s",
                access("/proc/self/schedstat", R_OK) ? "false" : "true");
    add_variables(&note, "environment", variables, LENGTH(variables));
    add_variables(&note, "launch", launch_variables, LENGTH(launch_variables));
    schema_describe(&note);
    note_format(&note, ",\"operations\":[");
    for (size_t i = 0; i < LENGTH(operations); i++)
        note_format(&note, "%s[\"%s\",\"%s\",\"%s\"]", i ? "," : "", operations[i].name,
                    operations[i].role, operations[i].mode);
    note_format(&note, "]");
    note_submit(&note);
}

void metadata_describe_rank(int rank, int size, const char *abi_name, const char *mpi_version) {
    NOTE(note, 1200);
    note_format(&note, "{\"world_rank\":%d,\"world_size\":%d", rank, size);
    if (abi_name) note_field(&note, "abi", abi_name);
    if (mpi_version) note_field(&note, "mpi", mpi_version);
    note_submit(&note);
}
