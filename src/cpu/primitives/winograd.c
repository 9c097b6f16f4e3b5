// 3×3 convolutions by Winograd's transform. A block of tiles is transformed, multiplied at each point, and transformed
// back while it is in cache.
#include "cpu/kernels/winograd.h"
#include "cpu/gemm/tensors.h"
#include "cpu/primitives/nest.h"
#include "cpu/primitives/scalars.h"

enum { HEIGHT, WIDTH };
enum { BLOCK_TILES = 60, WORK_WORTH_A_THREAD = 1 << 19 };

typedef struct winograd_plan {
    int first_axis; // Of the image. Those before it count images.
    int64_t images, inputs, outputs;
    int64_t block_tiles, task_bytes;
    int tasks;
    flat_axis y_images, x_images, residual_images;
} winograd_plan;

// The tiles along one axis. Each starts at an even output of the whole sequence, so the first may start at −1.
typedef struct tiling {
    int64_t start, tiles, outputs;
} tiling;

static tiling tiling_from(int64_t first_output, int64_t outputs) {
    const int64_t start = -(first_output & 1);
    return (tiling){start, div_up(outputs - start, WINOGRAD_OUTPUTS), outputs};
}

// Each point has a matrix with a row for each tile of a block.
typedef struct point_matrices {
    float_matrix first;
    int64_t stride;
} point_matrices;

static point_matrices take_points(arena *memory, int64_t tiles, int64_t channels) {
    const float_matrix first = take_rows(memory, WINOGRAD_POINTS * (tiles | 1), channels);
    return (point_matrices){first, first.stride * (tiles | 1)}; // An odd number of cache lines, as in `staggered`.
}

static float_matrix matrix_of(point_matrices all, int point) { return matrix_at(all.first, 0, point * all.stride); }
static float_matrix points_of(point_matrices all, int64_t tile) {
    return (float_matrix){matrix_at(all.first, tile, 0).data, all.stride};
}

static isobit_status plan_winograd(isobit_plan *plan) {
    const winograd_problem *p = plan->problem;
    winograd_plan *own = plan->state;
    const int first = own->first_axis = p->y.rank - 3;
    own->images = extent_of(&p->y, axes_from(0, first));
    own->inputs = p->x.shape[first + 2];
    own->outputs = p->y.shape[first + 2];
    flatten(&p->y, axes_from(0, first), &own->y_images);
    flatten(&p->x, axes_from(0, first), &own->x_images);
    flatten(is_given(&p->residual) ? &p->residual : &p->y, axes_from(0, first), &own->residual_images);

    int64_t tiles = own->images;
    for (int axis = HEIGHT; axis <= WIDTH; axis++)
        tiles *= tiling_from(is_given(&p->first_output[axis]), p->y.shape[first + axis]).tiles;
    own->tasks =
        tasks_for(plan->context, mul_sat(tiles, WINOGRAD_POINTS * own->inputs * own->outputs), WORK_WORTH_A_THREAD);
    own->block_tiles = imin(div_up(tiles, own->tasks), BLOCK_TILES);
    arena sizing = {0};
    take_points(&sizing, own->block_tiles, own->inputs);
    take_points(&sizing, own->block_tiles, own->outputs);
    own->task_bytes = sizing.used;
    plan->scratch_bytes = own->task_bytes * own->tasks;
    return ISOBIT_OK;
}

typedef struct tile_place {
    int64_t image, at[2];
} tile_place;

static tile_place place_of(const tiling along[2], int64_t tile) {
    const int64_t row = tile / along[WIDTH].tiles;
    return (tile_place){row / along[HEIGHT].tiles,
                        {along[HEIGHT].start + row % along[HEIGHT].tiles * WINOGRAD_OUTPUTS,
                         along[WIDTH].start + tile % along[WIDTH].tiles * WINOGRAD_OUTPUTS}};
}

// A pixel past the edge reaches only outputs that are past it too, so the nearest one will do in its place.
static inline pixel_grid grid_in(const isobit_tensor *x, const flat_axis *images, const tile_place *place, int side) {
    pixel_grid grid;
    const int height = x->rank - 3, width = height + 1;
    grid.data = is_given(x) ? origin_of(x) + flat_offset(images, place->image) : NULL;
    for (int i = 0; grid.data && i < side; i++) {
        grid.rows[i] = iclamp(place->at[HEIGHT] + i, 0, x->shape[height] - 1) * x->strides[height] * 4;
        grid.columns[i] = iclamp(place->at[WIDTH] + i, 0, x->shape[width] - 1) * x->strides[width] * 4;
    }
    return grid;
}

static range within_image(const tiling *along, int64_t at) {
    const int64_t first = at < 0;
    return (range){first, imin(along->outputs - at, WINOGRAD_OUTPUTS) - first};
}

static void convolve_block(const isobit_plan *plan, const tiling along[2], range tiles, arena scratch) {
    const winograd_problem *p = plan->problem;
    const winograd_plan *own = plan->state;
    const gemm_context with = {plan->context, .kernels = kernels_of(plan->context)};
    const point_matrices a = take_points(&scratch, own->block_tiles, own->inputs);
    const point_matrices c = take_points(&scratch, own->block_tiles, own->outputs);
    tile_place places[BLOCK_TILES];
    for (int64_t tile = 0; tile < tiles.count; tile++) {
        places[tile] = place_of(along, tiles.first + tile);
        const pixel_grid x = grid_in(&p->x, &own->x_images, &places[tile], WINOGRAD_INPUTS);
        with.kernels->winograd->transform_input(points_of(a, tile), &x, own->inputs);
    }
    for (int point = 0; point < WINOGRAD_POINTS; point++) {
        const gemm_weights *weights = (const gemm_weights *)(origin_of(&p->packed) + point * p->packed.strides[0]);
        const gemm_term term = {matrix_of(a, point), .b = &weights->b};
        isobit_gemm(&with, &(gemm){tiles.count, {weights->bias, 0}, matrix_of(c, point), &term, .term_count = 1});
    }
    for (int64_t tile = 0; tile < tiles.count; tile++) {
        const tile_place *place = &places[tile];
        const pixel_grid y = grid_in(&p->y, &own->y_images, place, WINOGRAD_OUTPUTS);
        const pixel_grid residual = grid_in(&p->residual, &own->residual_images, place, WINOGRAD_OUTPUTS);
        with.kernels->winograd->transform_output(&y, within_image(&along[HEIGHT], place->at[HEIGHT]),
                                                 within_image(&along[WIDTH], place->at[WIDTH]), points_of(c, tile),
                                                 &residual, p->activation, own->outputs);
    }
}

static void winograd_task(void *work, int task) {
    const nest_job *job = work;
    const winograd_problem *p = job->plan->problem;
    const winograd_plan *own = job->plan->state;
    tiling along[2];
    for (int axis = HEIGHT; axis <= WIDTH; axis++) {
        const isobit_tensor *first = &p->first_output[axis];
        along[axis] = tiling_from(is_given(first) ? load_integer(ISOBIT_I64, origin_of(first)) : 0,
                                  p->y.shape[own->first_axis + axis]);
    }
    const range share = split_evenly(own->images * along[HEIGHT].tiles * along[WIDTH].tiles, own->tasks, task);
    const int64_t blocks = div_up(share.count, own->block_tiles);
    for (int64_t block = 0; block < blocks; block++) {
        range tiles = split_evenly(share.count, blocks, block);
        tiles.first += share.first;
        convolve_block(job->plan, along, tiles, (arena){job->scratch + task * own->task_bytes, 0});
    }
}

static isobit_status run_winograd(const isobit_plan *plan, char *scratch) {
    const winograd_plan *own = plan->state;
    isobit_run_tasks(plan->context, own->tasks, winograd_task, &(nest_job){plan, scratch});
    return ISOBIT_OK;
}

const routine isobit_cpu_winograd_step = {NULL, sizeof(winograd_plan), plan_winograd, .run = run_winograd};
