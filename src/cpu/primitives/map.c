// Element-wise programs. An operand whose tiles are dense serves as a register where it lies. Any other is copied.
#include "cpu/kernels/map.h"
#include "cpu/primitives/nest.h"

typedef struct map_plan {
    loop_nest nest;
    map_program program;
    unsigned dense, invariant; // Sets of the nest's operands. An invariant one is the same in every tile.
} map_plan;

static bool is_byte(isobit_type type) { return isobit_type_size(type) == 1; }

static bool has_dense_tiles(const loop_nest *nest, int operand) {
    const nest_level *columns = &nest->level[COLUMNS], *rows = &nest->level[ROWS];
    const int64_t size = isobit_type_size(nest->type[operand]);
    return columns->pitch[operand] == size && (rows->tile == 1 || rows->pitch[operand] == columns->tile * size);
}

static bool is_invariant(const loop_nest *nest, int operand) {
    for (int index = 0; index < nest->levels; index++)
        if (nest->level[index].tiles > 1 && nest->level[index].pitch[operand] != 0) return false;
    // A narrower last tile would pack its rows differently.
    return nest->level[COLUMNS].tiles == 1 || nest->level[ROWS].tile == 1 || nest->level[ROWS].pitch[operand] == 0;
}

static bool transposes(const loop_nest *nest) {
    for (int i = 1; i < nest->operands; i++)
        if (nest->level[ROWS].pitch[i] == sizeof(float) && nest->level[COLUMNS].pitch[i] != 0) return true;
    return false;
}

static isobit_status plan_map(isobit_plan *plan) {
    enum { LONG_ROW = MAP_TILE / 4, SQUARE_SIDE = 16 };
    const map_problem *p = plan->problem;
    map_plan *own = plan->state;
    loop_nest *nest = &own->nest;
    own->program = p->program;
    isobit_make_nest(nest, &p->y, 1 + p->program.inputs, p->y.rank, MEMORY_ORDER);
    const bool square = transposes(nest) && nest->level[ROWS].extent >= SQUARE_SIDE;
    const bool single_rows = !square && nest->level[COLUMNS].extent >= LONG_ROW;
    isobit_cut_nest(nest, plan->context, square ? SQUARE_SIDE : MAP_TILE, single_rows ? 1 : MAP_TILE,
                    element_count(&p->y) * p->program.count);
    own->dense = own->invariant = 0;
    for (int i = 0; i < nest->operands; i++) {
        own->dense |= (unsigned)has_dense_tiles(nest, i) << i;
        own->invariant |= (unsigned)is_invariant(nest, i) << i;
    }
    return ISOBIT_OK;
}

static element_rows dense_rows(void *data, isobit_type type, int64_t columns) {
    return (element_rows){dense_run(data, type), columns * isobit_type_size(type)};
}

static void load_register(const cpu_kernels *kernels, float *to, element_rows from, bool dense, int64_t rows,
                          int64_t columns) {
    const isobit_type type = from.first.type;
    if (!is_byte(type)) {
        isobit_move_rows(kernels, dense_rows(to, type, columns), from, rows, columns);
        return;
    }
    uint8_t bytes[MAP_TILE];
    if (!dense) isobit_move_rows(kernels, dense_rows(bytes, type, columns), from, rows, columns);
    kernels->map->widen(to, dense ? (uint8_t *)from.first.data : bytes, type == ISOBIT_I8, rows * columns);
}

static void store_register(const cpu_kernels *kernels, element_rows to, float *from, int64_t rows, int64_t columns) {
    uint8_t bytes[MAP_TILE];
    const isobit_type type = to.first.type;
    if (is_byte(type)) kernels->map->narrow(bytes, from, rows * columns);
    isobit_move_rows(kernels, to, dense_rows(is_byte(type) ? (void *)bytes : from, type, columns), rows, columns);
}

static void map_task(void *work, int task) {
    const nest_job *job = work;
    const map_plan *own = job->plan->state;
    const loop_nest *nest = &own->nest;
    const cpu_kernels *kernels = kernels_of(job->plan->context);
    const int result = MAP_INPUTS + own->program.count - 1;
    _Alignas(ARENA_ALIGNMENT) float buffers[MAP_REGISTERS][MAP_TILE];
    char *registers[MAP_REGISTERS];
    for (int i = MAP_INPUTS; i < result; i++) registers[i] = (char *)buffers[i];

    unsigned loaded = 0;
    EACH_TILE (tile, nest, task) {
        const int64_t count = tile.rows * tile.columns;
        const bool narrower = tile.rows > 1 && tile.columns < nest->level[COLUMNS].tile;
        const unsigned dense = narrower ? 0 : own->dense;
        for (int i = 0, operand = 1; i < own->program.inputs; i++, operand++) {
            const bool in_place = dense >> operand & 1 && !is_byte(nest->type[operand]);
            registers[i] = in_place ? tile.at[operand] : (char *)buffers[i];
            if (in_place || loaded >> operand & 1) continue;
            const bool once = own->invariant >> operand & 1;
            // Stale bytes in the rest of the last vector could be slow subnormals.
            if (count & (kernels->lanes - 1)) memset(buffers[i] + ((count - 1) & -16), 0, 16 * sizeof(float));
            load_register(kernels, buffers[i], rows_in(nest, &tile, operand), dense >> operand & 1,
                          once ? nest->level[ROWS].tile : tile.rows, once ? nest->level[COLUMNS].tile : tile.columns);
            loaded |= (unsigned)once << operand;
        }
        const bool in_place = dense & 1 && !is_byte(nest->type[0]) && !(count & (kernels->lanes - 1));
        registers[result] = in_place ? tile.at[0] : (char *)buffers[result];
        kernels->map->run(&own->program, registers, count);
        if (!in_place) store_register(kernels, rows_in(nest, &tile, 0), buffers[result], tile.rows, tile.columns);
    }
}

static isobit_status run_map(const isobit_plan *plan, char *scratch) { return run_nest(plan, scratch, map_task); }

const routine isobit_cpu_map_step = {NULL, sizeof(map_plan), plan_map, .run = run_map};
