#include "core/threads.h"
#include "cpu/gemm/matrix.h"

enum {
    // Multiply-adds. A lone row counts for more, since it waits for every weight to be fetched.
    WORTH_A_THREAD = 1 << 18,
    FETCH_COST_IN_ROWS = 4,
    PANELS_TOGETHER = 8, // The widest tile.
};

typedef struct shared_sum {
    const cpu_kernels *kernels;
    product terms[MAX_TERMS];
    int64_t first_panels[MAX_TERMS]; // Among those of the sums.
    int count, tasks;
    int64_t panels;
} shared_sum;

static void multiply_alone(const cpu_kernels *kernels, const product *job) {
    if (job->weights.type == ISOBIT_I8) {
        kernels->integer->multiply(job);
    } else {
        kernels->product->multiply(job);
    }
}

static void multiply_part(const shared_sum *sum, int index, range rows, range panels) {
    const int lanes = sum->kernels->product->lanes;
    product part = sum->terms[index];
    const int64_t first = imax(panels.first - sum->first_panels[index], 0);
    const int64_t end = imin(panels.first + panels.count - sum->first_panels[index], part.weights.panels);
    if (first >= end) return;
    part.weights = packed_part(sum->kernels, part.weights, (range){first * lanes, (end - first) * lanes});
    part.rows = rows.count;
    part.inputs = matrix_at(part.inputs, rows.first, 0);
    part.start = matrix_at(part.start, rows.first, first * lanes);
    part.sums = matrix_at(part.sums, rows.first, first * lanes);
    if (part.steps) part.steps += rows.first;
    multiply_alone(sum->kernels, &part);
}

// Terms take turns, a few panels each. Then a step that goes backwards starts with the very weights that the step
// before left in cache.
static void multiply_region(const shared_sum *sum, range rows, range panels) {
    const int64_t size = sum->count > 1 ? PANELS_TOGETHER : imax(panels.count, 1), turns = div_up(panels.count, size);
    for (int64_t turn = 0; turn < turns; turn++) {
        range own = block_of(panels.count, size, sum->terms[0].backwards ? turns - 1 - turn : turn);
        own.first += panels.first;
        for (int index = 0; index < sum->count; index++) multiply_part(sum, index, rows, own);
    }
}

// Splitting the outputs gives each thread its own part of the weights to keep in cache, so rows are split only when
// there are too few outputs.
static void multiply_share(void *work, int task) {
    const shared_sum *sum = work;
    const int64_t rows = sum->terms[0].rows, pairs = div_up(sum->panels, 2);
    if (pairs >= 4 * (int64_t)sum->tasks || rows < pairs) {
        const range own = split_evenly(pairs, sum->tasks, task);
        multiply_region(sum, (range){0, rows}, (range){2 * own.first, 2 * own.count});
    } else {
        multiply_region(sum, split_evenly(rows, sum->tasks, task), (range){0, sum->panels});
    }
}

// The quantised rows of each term follow those of the one before.
static void quantise_inputs(const multiplier *with, int index, product *job) {
    quantised_rows room = with->quantised;
    room.words = matrix_at(room.words, index * job->rows, 0);
    room.steps += index * job->rows;
    with->kernels->integer->quantise(&room, job->inputs, job->weights.balance, job->rows, job->weights.depth);
    job->inputs = room.words;
    job->steps = room.steps;
    if (room.static_scale == 0) return;
    const int whole_shift = (int)fminf(fmaxf(room.static_shift, 0), 255);
    job->whole_offset = 128 - whole_shift;
    job->offset_rest = (float)whole_shift - room.static_shift;
}

void isobit_add_terms(const multiplier *with, float_matrix sums, float_matrix start, int64_t rows, const term *terms,
                      int count) {
    enum { CACHED_WEIGHTS = 1 << 17 }; // Up to so many stay in cache in any order.
    const int lanes = with->kernels->product->lanes;
    shared_sum sum;
    int64_t weights = 0;
    for (int index = 0; index < count; index++) {
        const term *t = &terms[index];
        sum.terms[index] = (product){.weights = t->weights,
                                     .inputs = t->inputs,
                                     .start = matrix_at(start, 0, t->column),
                                     .sums = matrix_at(sums, 0, t->column),
                                     .rows = rows,
                                     .separately = with->separately,
                                     .backwards = with->backwards};
        if (t->weights.type == ISOBIT_I8) quantise_inputs(with, index, &sum.terms[index]);
        weights += t->weights.panels * lanes * t->weights.depth;
    }
    const int64_t work = mul_sat(rows + FETCH_COST_IN_ROWS, weights) >> (terms->weights.type == ISOBIT_I8);
    sum.tasks = with->helped ? tasks_for(with->context, work, WORTH_A_THREAD) : 1;
    if (sum.tasks == 1 && (count == 1 || weights <= CACHED_WEIGHTS)) {
        for (int index = 0; index < count; index++) multiply_alone(with->kernels, &sum.terms[index]);
        return;
    }
    sum.kernels = with->kernels;
    sum.count = count;
    for (int index = 0; index < count; index++) sum.first_panels[index] = terms[index].column / lanes;
    sum.panels = sum.first_panels[count - 1] + terms[count - 1].weights.panels;
    isobit_run_tasks(with->context, sum.tasks, multiply_share, &sum);
}
