// Reductions of whole lines.
#include "cpu/kernels/reduce.h"
#include "cpu/primitives/nest.h"
#include "cpu/primitives/scalars.h"
#include "formulas/order.h"

// A tile is some lines. A block of each is gathered into rows, unless it is dense already.
enum { LINES = 16 };

typedef struct reduce_plan {
    loop_nest nest;
    map_op op;
    int64_t length, task_bytes;
    flat_axis along;
} reduce_plan;

static bool has_dense_lines(const reduce_plan *own) {
    return own->along.levels == 1 && own->along.pitch[0] == sizeof(float);
}

static isobit_status plan_reduce(isobit_plan *plan) {
    const reduce_problem *p = plan->problem;
    reduce_plan *own = plan->state;
    const axis_set reduced = axes_from(p->y.rank, p->x.rank - p->y.rank);
    isobit_make_nest(&own->nest, &p->y, 2, p->y.rank, MEMORY_ORDER);
    isobit_cut_nest(&own->nest, plan->context, LINES, 1, element_count(&p->x));
    flatten(&p->x, reduced, &own->along);
    own->op = p->op;
    own->length = extent_of(&p->x, reduced);
    own->task_bytes = has_dense_lines(own) ? 0 : LINES * imin(own->length, SUM_BLOCK) * (int64_t)sizeof(float);
    plan->scratch_bytes = own->task_bytes * own->nest.tasks;
    return ISOBIT_OK;
}

static matrix block_rows(const cpu_kernels *kernels, const reduce_plan *own, const nest_tile *tile, range block,
                         float *copy) {
    const int64_t line_pitch = own->nest.level[COLUMNS].pitch[1];
    if (has_dense_lines(own)) return (matrix){tile->at[1] + block.first * sizeof(float), line_pitch};
    for (int64_t done = 0, count = 0; done < block.count; done += count) {
        count = imin(block.count - done, flat_run(&own->along, block.first + done));
        const element_run run = {tile->at[1] + flat_offset(&own->along, block.first + done), ISOBIT_F32,
                                 own->along.pitch[0]};
        isobit_move_rows(kernels, float_rows(copy + done, block.count), (element_rows){run, line_pitch}, tile->columns,
                         count);
    }
    return (matrix){(char *)copy, block.count * (int64_t)sizeof(float)};
}

// The blocks are added pairwise, as in norm/pairwise.h.
static void reduce_floats(const cpu_kernels *kernels, const reduce_plan *own, const nest_tile *tile, float *copy) {
    float stack[64][LINES];
    const int64_t blocks = div_up(own->length, SUM_BLOCK);
    for (int64_t index = 0, top = 0; index < blocks; index++, top++) {
        const range block = block_of(own->length, SUM_BLOCK, index);
        kernels->reduce->rows(own->op, stack[top], block_rows(kernels, own, tile, block, copy), tile->columns,
                              block.count);
        for (int64_t carries = index; top > 0 && (carries & 1 || index == blocks - 1); carries >>= 1, top--)
            for (int64_t line = 0; line < tile->columns; line++)
                stack[top - 1][line] = combine_floats(own->op, stack[top - 1][line], stack[top][line]);
    }
    isobit_move_rows(kernels, rows_in(&own->nest, tile, 0), float_rows(stack[0], 0), 1, tile->columns);
}

static void reduce_in_order(const reduce_plan *own, char *y, const char *x) {
    const isobit_type type = own->nest.type[0];
    copy_element(y, x, type);
    for (int64_t i = 1; i < own->length; i++) combine_elements(own->op, type, y, y, x + flat_offset(&own->along, i));
}

static void reduce_task(void *work, int task) {
    const nest_job *job = work;
    const reduce_plan *own = job->plan->state;
    const loop_nest *nest = &own->nest;
    EACH_TILE (tile, nest, task) {
        if (nest->type[0] == ISOBIT_F32 && own->op != OP_MUL) {
            reduce_floats(kernels_of(job->plan->context), own, &tile, (float *)(job->scratch + task * own->task_bytes));
            continue;
        }
        for (int64_t line = 0; line < tile.columns; line++)
            reduce_in_order(own, element_in(nest, &tile, 0, 0, line), element_in(nest, &tile, 1, 0, line));
    }
}

static isobit_status run_reduce(const isobit_plan *plan, char *scratch) { return run_nest(plan, scratch, reduce_task); }

const routine isobit_cpu_reduce_step = {NULL, sizeof(reduce_plan), plan_reduce, .run = run_reduce};
