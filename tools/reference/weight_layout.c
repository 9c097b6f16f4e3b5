#include "reference/weight_layout.h"

static const struct {
    const char *lstm, *gru, *peepholes;
} orders[] = {
    [ISOBIT_LAYOUT_TORCH] = {"ifgo", "rzn", "ifo"},
    [ISOBIT_LAYOUT_ONNX] = {"iofg", "zrn", "iof"},
    [ISOBIT_LAYOUT_KERAS] = {"ifgo", "zrn", "ifo"},
    [ISOBIT_LAYOUT_ONEDNN] = {"ifgo", "zrn", "ifo"},
};

static int64_t place_of(const char *order, char gate) {
    int64_t place = 0;
    while (order[place] != gate) place++;
    return place;
}

static weight_row element_of(const array *a, int64_t index) {
    return a && index < a->count ? (weight_row){a->values + index, 0, 1} : (weight_row){0};
}

static weight_row row_of(const array *matrix, isobit_weight_layout layout, int64_t row, int64_t rows) {
    const int64_t count = matrix->count / rows;
    const bool inputs_first = layout == ISOBIT_LAYOUT_KERAS || layout == ISOBIT_LAYOUT_ONEDNN;
    return inputs_first ? (weight_row){matrix->values + row, rows, count}
                        : (weight_row){matrix->values + row * count, 1, count};
}

weight_row find_weights(const isobit_network_options *o, isobit_weight_layout layout, const weight_arrays *w,
                        weight_name name, char gate, int64_t unit) {
    if (name == PROJECTION) return row_of(w->of[name], layout, unit, o->projection);
    if (name == PEEPHOLE) return element_of(w->of[name], place_of(orders[layout].peepholes, gate) * o->units + unit);
    const char *order = o->cell == ISOBIT_RNN ? "h" : o->cell == ISOBIT_LSTM ? orders[layout].lstm : orders[layout].gru;
    const int64_t row = place_of(order, gate) * o->units + unit, rows = gates_of(o->cell) * o->units;
    if (name == INPUT_MATRIX || name == RECURRENT_MATRIX) return row_of(w->of[name], layout, row, rows);
    if (name == BIAS || layout == ISOBIT_LAYOUT_TORCH) return element_of(w->of[name], row);

    // The other layouts keep the recurrent biases after the input's. oneDNN has one only for a GRU's candidate.
    if (layout != ISOBIT_LAYOUT_ONEDNN) return element_of(w->of[BIAS], rows + row);
    return gate == 'n' ? element_of(w->of[BIAS], rows + unit) : (weight_row){0};
}
