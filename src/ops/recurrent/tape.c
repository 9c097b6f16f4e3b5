#include "ops/recurrent/tape.h"
#include "core/backend.h"

static isobit_tensor take_padded(arena *tape, int64_t steps, int64_t batch, int64_t width, int padding) {
    isobit_tensor rows = take_tensor(tape, steps, batch, round_up(width, padding));
    rows.shape[2] = width;
    return rows;
}

static bool has_narrow_preacts(const isobit_network *network) {
    const layer_spec *spec = &network->first;
    return network->weights.backend->narrow_tape && isobit_type_size(spec->precision) == 2 && !network->unpacked &&
           spec->preacts == MAX_PREACTS && spec->rules[0].usual && spec->rules[1].usual;
}

// The first or the second f16 in the place of each float.
static isobit_tensor half_of(isobit_tensor floats, int which) {
    if (!is_given(&floats)) return floats;
    floats.type = ISOBIT_F16;
    floats.offset += (int64_t)which * isobit_type_size(ISOBIT_F16);
    for (int axis = 0; axis < floats.rank; axis++) floats.strides[axis] *= 2;
    return floats;
}

static void take_page(arena *tape, const isobit_network *network, int64_t steps, int64_t batch, bool recompute_gates,
                      int layer, tape_page *page) {
    const layer_spec *spec = &network->first;
    const bool dense = network->weights.backend->dense_tape, narrow = has_narrow_preacts(network);
    const int padding = dense ? 1 : TAPE_PADDING;
    const int64_t states = recompute_gates && !dense && batch > 1 ? div_up(steps, CHECKPOINT_STEPS) : steps;
    for (layer_tape *kept = page->directions; kept < page->directions + network->directions; kept++) {
        kept->hidden = take_padded(tape, states, batch, spec->outputs, padding);
        kept->cell = take_padded(tape, states, batch, cell_width(spec), padding);
        for (int preact = 0; preact < spec->preacts; preact += 1 + narrow) {
            const isobit_tensor plane = take_padded(tape, steps, batch, recompute_gates ? 0 : spec->units, padding);
            kept->preacts[preact] = narrow ? half_of(plane, 0) : plane;
            if (narrow) kept->preacts[preact + 1] = half_of(plane, 1);
        }
    }
    page->output = take_tensor(tape, steps, batch, layer == network->layers - 1 ? 0 : output_width(network));
}

int64_t isobit_tape_bytes(const isobit_network *network, int64_t steps, int64_t batch, bool recompute_gates) {
    arena tape = {0};
    tape_page page;
    for (int layer = 0; layer < network->layers; layer++)
        take_page(&tape, network, steps, batch, recompute_gates, layer, &page);
    return tape.used;
}

void isobit_open_tape(const isobit_network *network, const isobit_run *run, const isobit_tensor *x, int layer,
                      tape_page *page) {
    arena tape = {origin_of(&run->tape), 0};
    page->output = *x;
    for (int passed = 0; passed <= layer; passed++) {
        page->input = page->output;
        take_page(&tape, network, x->shape[0], x->shape[1], run->recompute_gates, passed, page);
    }
}
