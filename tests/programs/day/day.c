/* day SECONDS STEP_S SENDS WRITER_EVERY_S SEED [KIND RANK START_S END_S SIZE PERIOD_S]...
 *
 * One rank of a job that computes, sends to nobody SENDS times, and meets in an allreduce. It
 * prints what each fault cost: how much sooner the job would have ended without it alone.
 *
 *   slow, crowded   the work takes SIZE more of its time, on the core or waiting for it
 *   hopping         as crowded, but on another rank at each step
 *   drift           as slow, growing from nothing to SIZE
 *   stall           the rank sleeps for SIZE seconds, once in each PERIOD_S
 *   network         the allreduce's transfer takes SIZE more of its time
 *   hang            the rank never goes on, and the job is killed at SECONDS */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fast.h"

#define DRAWS 4093
#define NOISE 0.02
#define TRANSFER_SHARE 0.05
#define SEND_S 2e-7
#define MAX_FAULTS 8
#define NOBODY (-1)

enum kind { SLOW, CROWDED, HOPPING, DRIFT, STALL, NETWORK, HANG };
static const char *const kinds[] = {"slow",  "crowded", "hopping", "drift",
                                    "stall", "network", "hang"};

static struct fault {
    enum kind kind;
    int rank;
    double start, end, size, period, cost;
    double extra; /* in this step */
} faults[MAX_FAULTS];

static int rank, ranks, fault_count, sends;
static double *work, longest[DRAWS], step_s;

/* The same on all ranks. Ranks differ a little for good, and more from step to step. */
static void draw_work(unsigned seed) {
    srand48(seed);
    work = malloc(sizeof *work * DRAWS * ranks);
    for (int each = 0; each < ranks; each++) {
        double own = 1 + NOISE / 2 * drand48();
        for (int draw = 0; draw < DRAWS; draw++) {
            double normal = sqrt(-2 * log(1 - drand48())) * cos(2 * M_PI * drand48());
            double seconds = step_s * (1 - TRANSFER_SHARE) * own * exp(NOISE * normal);
            longest[draw] = fmax(longest[draw], work[each * DRAWS + draw] = seconds);
        }
    }
}

static double extra_of(struct fault *fault, double time, int draw) {
    if (time < fault->start || time >= fault->end) return 0;
    if (fault->kind == HOPPING) fault->rank = (fault->rank + 1) % ranks;
    double own = work[fault->rank * DRAWS + draw];
    switch (fault->kind) {
    case DRIFT: return own * fault->size * (time - fault->start) / (fault->end - fault->start);
    case STALL: return fault->start += fault->period, fault->size;
    case NETWORK: return step_s * TRANSFER_SHARE * fault->size;
    case HANG: return fault->end - time;
    default: return own * fault->size;
    }
}

static double step_length(int draw, const struct fault *without) {
    double last = longest[draw], transfer = step_s * TRANSFER_SHARE;
    for (struct fault *fault = faults; fault < faults + fault_count; fault++) {
        if (fault == without || !fault->extra) continue;
        if (fault->kind == NETWORK)
            transfer += fault->extra;
        else
            last = fmax(last, work[fault->rank * DRAWS + draw] + fault->extra);
    }
    return last + transfer;
}

static void compute(double seconds) {
    call_s = SEND_S;
    for (int i = 0; i < sends; i++) {
        pass(seconds / sends - SEND_S, RUNNING);
        MPI_Send("", 1, BYTE, NOBODY, 0, WORLD);
    }
    if (!sends) pass(seconds, RUNNING);
}

/* Returns how long the rank took to reach the allreduce. */
static double suffer(double own) {
    double away[QUEUED + 1] = {0};
    for (struct fault *fault = faults; fault < faults + fault_count; fault++) {
        if (fault->rank != rank || fault->kind == NETWORK) continue;
        enum kind kind = fault->kind;
        away[kind == SLOW || kind == DRIFT ? RUNNING
             : kind < DRIFT                ? QUEUED
                                           : ASLEEP] += fault->extra;
    }
    if (away[ASLEEP]) pass(away[ASLEEP], ASLEEP);
    if (away[QUEUED]) pass(away[QUEUED], QUEUED);
    compute(own + away[RUNNING]);
    return own + away[RUNNING] + away[ASLEEP] + away[QUEUED];
}

static void read_faults(int count, char **words) {
    for (; count >= 6 && fault_count < MAX_FAULTS; count -= 6, words += 6) {
        struct fault *fault = &faults[fault_count++];
        while (strcmp(kinds[fault->kind], words[0])) fault->kind++;
        fault->rank = atoi(words[1]);
        fault->start = atof(words[2]), fault->end = atof(words[3]);
        fault->size = atof(words[4]), fault->period = atof(words[5]);
    }
}

static void print_costs(void) {
    for (int i = 0; i < fault_count; i++) printf("%f\n", faults[i].cost);
    fflush(stdout);
}

static void hang(const struct fault *fault, double own) {
    print_costs();
    writer_every_s = 0.5;
    if (fault->rank == rank) pass(fault->extra, ASLEEP), _exit(0);
    compute(own);
    call_s = fault->extra - own, is_killed_in_call = 1;
}

int main(int count, char **words) {
    double seconds = atof(words[1]);
    step_s = atof(words[2]), sends = atoi(words[3]), writer_every_s = atof(words[4]);
    rank = atoi(getenv("PMI_RANK")), ranks = atoi(getenv("PMI_SIZE"));
    draw_work((unsigned)atoi(words[5]));
    read_faults(count - 6, words + 6);
    MPI_Init(&count, &words);
    uint64_t random = (uint64_t)atoi(words[5]);
    for (double time = 0, length; time < seconds; time += length) {
        random = random * 6364136223846793005u + 1442695040888963407u;
        int draw = (int)((random >> 33) % DRAWS);
        const struct fault *hung = NULL;
        for (struct fault *fault = faults; fault < faults + fault_count; fault++)
            fault->extra = extra_of(fault, time, draw);
        length = step_length(draw, NULL);
        for (struct fault *fault = faults; fault < faults + fault_count; fault++) {
            if (fault->extra) fault->cost += length - step_length(draw, fault);
            if (fault->extra && fault->kind == HANG) hung = fault;
        }
        double own = work[rank * DRAWS + draw];
        if (hung)
            hang(hung, own);
        else
            call_s = length - suffer(own);
        MPI_Allreduce("", NULL, 1, BYTE, 0, WORLD);
    }
    print_costs();
    return MPI_Finalize();
}
