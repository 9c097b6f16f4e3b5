#include "cpu/primitives/nest.h"

static bool continues(const loop_nest *nest, const nest_level *outer, const nest_level *inner) {
    for (int i = 0; i < nest->operands; i++)
        if (outer->pitch[i] != inner->extent * inner->pitch[i]) return false;
    return true;
}

// If an operand is strided along the columns but dense along another level, that level. Otherwise ROWS.
static int level_to_transpose(const loop_nest *nest) {
    for (int i = 1; i < nest->operands; i++) {
        const int64_t size = isobit_type_size(nest->type[i]);
        for (int level = ROWS; iabs(nest->level[COLUMNS].pitch[i]) > size && level < nest->levels; level++)
            if (nest->level[level].pitch[i] == size) return level;
    }
    return ROWS;
}

// A tensor in the first-level cache can be walked in any order, so it takes a longer level over a very short one.
static void choose_rows(loop_nest *nest, int64_t elements) {
    enum { CACHED_ELEMENTS = 1 << 12, SHORT = 8 };
    int rows = level_to_transpose(nest);
    if (elements <= CACHED_ELEMENTS && nest->level[rows].extent < SHORT)
        for (int level = ROWS; level < nest->levels; level++)
            if (nest->level[level].extent > nest->level[rows].extent) rows = level;
    const nest_level chosen = nest->level[rows];
    nest->level[rows] = nest->level[ROWS];
    nest->level[ROWS] = chosen;
}

void isobit_make_nest(loop_nest *nest, const isobit_tensor *tensors, int count, int rank, nest_order order) {
    isobit_tensor leader = tensors[0];
    leader.rank = rank;
    int axes[ISOBIT_MAX_RANK];
    axes_in_memory_order(&leader, axes);
    *nest = (loop_nest){.operands = count};
    for (int i = 0; i < count; i++) nest->type[i] = tensors[i].type, nest->origin[i] = origin_of(&tensors[i]);
    for (int place = rank - 1; place >= 0; place--) {
        const int axis = order == MEMORY_ORDER ? axes[place] : place;
        nest_level next = {.extent = leader.shape[axis]};
        for (int i = 0; i < count; i++) next.pitch[i] = pitch_of(&tensors[i], axis);
        if (nest->levels > 0 && continues(nest, &next, &nest->level[nest->levels - 1])) {
            nest->level[nest->levels - 1].extent *= next.extent;
        } else if (next.extent > 1) {
            nest->level[nest->levels++] = next;
        }
    }
    for (int i = 0; nest->levels == 0 && i < count; i++)
        nest->level[COLUMNS].pitch[i] = isobit_type_size(tensors[i].type);
    while (nest->levels <= ROWS) nest->level[nest->levels++].extent = 1;
    if (order == MEMORY_ORDER) choose_rows(nest, element_count(&leader));
}

void isobit_cut_nest(loop_nest *nest, const isobit_context *context, int64_t columns, int64_t elements, int64_t work) {
    nest->tiles = 1;
    for (int index = 0; index < nest->levels; index++) {
        nest_level *level = &nest->level[index];
        const int64_t most = index == COLUMNS ? columns : index == ROWS ? elements / nest->level[COLUMNS].tile : 1;
        level->tile = iclamp(most, 1, level->extent);
        level->tiles = div_up(level->extent, level->tile);
        nest->tiles *= level->tiles;
    }
    nest->tasks = (int)imin(tasks_for(context, work, ELEMENTS_WORTH_A_THREAD), nest->tiles);
}

void isobit_find_tile(const loop_nest *nest, int64_t index, nest_tile *tile) {
    find_tile(nest, 0, tile);
    for (const nest_level *level = nest->level; index > 0; level++) {
        if (level->tiles == 1) continue;
        const int64_t outer = index < level->tiles ? 0 : index / level->tiles;
        const range own = block_of(level->extent, level->tile, index - outer * level->tiles);
        for (int i = 0; i < nest->operands; i++)
            if (tile->at[i]) tile->at[i] += own.first * level->pitch[i];
        if (level == &nest->level[COLUMNS]) tile->columns = own.count;
        if (level == &nest->level[ROWS]) tile->rows = own.count;
        index = outer;
    }
}
