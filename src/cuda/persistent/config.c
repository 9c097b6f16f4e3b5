// Estimates the cycles of a time step for each block size in each scope, and takes the fastest. The constants were
// measured on an H100.
#include "cuda/persistent/config.h"
#include "gpu/recurrent/weights.h"

#include <math.h>

enum {
    WIDEST = 1 << 13,  // No chip holds more, and this keeps every size within an int.
    MAX_K_BLOCKS = 16, // More would not stay in the cache.
};

static const struct {
    int latency;       // Of a step with nothing to do.
    int bytes_a_cycle; // Of the operands that reach a block.
} scopes[] = {[ONE_BLOCK] = {950, 1000}, [CLUSTER] = {950, 14}, [GRID] = {1700, 40}};

typedef struct workload {
    const cuda_device *device;
    const layer_spec *spec;
    bool backward;
    int64_t batch;
    int directions, width, size;
    int operands, sums; // For each unit.
} workload;

static bool is_exact(const layer_spec *spec) { return spec->precision == ISOBIT_F32 && !spec->tf32; }

static int row_bytes(const workload *d) { return d->operands * d->width * d->size; }

static void split_k(const workload *d, persistent_config *config) {
    const int k_blocks = (int)div_up(row_bytes(d), (int64_t)K_BLOCK_FRAGMENTS(d->sums) * FRAGMENT_BYTES);
    config->parts =
        power_of_two_from(d->sums > 1 ? div_up(k_blocks, 2) : k_blocks, PERSISTENT_WARPS >> config->tile_bits);
    config->k_blocks = (int)div_up(k_blocks, config->parts);
    config->spare_k_blocks = (int)imax(config->k_blocks - REGISTER_K_BLOCKS, 0);
}

static int odd_multiple(int bytes, int of) { return (int)(div_up(bytes, of) | 1) * of; }

// Pitches are odd multiples of what a lane takes at once, which keeps neighbouring lanes in different banks.
static bool fits_in_shared(const workload *d, persistent_config *config) {
    const int count = config->sequences, items = (int)round_up(count * M_TILE / 2 << config->tile_bits, WARP);
    const int planes = STATE_PLANES + STAGES * staged_planes(d->spec->gates, d->spec->preacts, d->backward);
    const int receive_buffers = config->scope == GRID ? 0 : config->scope == CLUSTER ? 2 : 1;
    const int fragments = config->parts * config->k_blocks * K_BLOCK_FRAGMENTS(d->sums);
    config->receive_pitch = (config->scope == GRID ? fragments : fragments | 1) * FRAGMENT_BYTES;
    config->receive_bytes = (int)round_up(count, config->scope == GRID ? N_TILE : 1) * config->receive_pitch;
    config->sums_pitch = odd_multiple(config->parts * PART_BYTES(d->sums), (int)imin(PART_BYTES(d->sums), CHUNK_BYTES));
    config->sequence_sums_pitch = config->sums_pitch * M_TILE / 2 << config->tile_bits;
    config->receive_buffer = (config->parts << config->tile_bits) * config->spare_k_blocks *
                             K_BLOCK_FRAGMENTS(d->sums) * d->sums * TILE_FRAGMENT_BYTES;
    config->sums = config->receive_buffer + receive_buffers * config->receive_bytes;
    config->records = config->sums + items * config->sums_pitch + (count / 2 + 2) * SUMS_SHIFT;
    config->end =
        config->records + (int)div_up(items, MAX_BLOCK_THREADS) * planes * PLANE_BYTES + 2 * (int)sizeof(uint64_t);
    return config->end <= d->device->shared_bytes;
}

static int64_t wave_count(const workload *d, const persistent_config *config) {
    return div_up((int64_t)config->groups * d->directions, config->groups_at_once);
}

// Block groups fill the chip, in as few waves as their shared memory allows.
static bool assign_sequences(const workload *d, persistent_config *config) {
    const int64_t most = 256, groups = imax(config->groups_at_once / d->directions, 1);
    config->sequences = (int)imin(div_up(d->batch, groups), most);
    while (config->sequences && !fits_in_shared(d, config)) config->sequences--;
    if (config->sequences == 0) return false;
    config->groups = (int)div_up(d->batch, config->sequences);
    config->sequences = (int)div_up(d->batch, wave_count(d, config) * config->groups_at_once / d->directions);
    config->groups = (int)div_up(d->batch, config->sequences);
    return fits_in_shared(d, config);
}

static double persistent_cycles(const workload *d, const persistent_config *config) {
    const int warps = config->parts << config->tile_bits, units = M_TILE << config->tile_bits;
    const double mmas = (config->k_blocks * (is_exact(d->spec) ? 3 : 1) + 1.5 * config->spare_k_blocks +
                         6 * config->streamed_k_blocks) *
                        8;
    const double n_tile = 100 + mmas * (warps > 4 ? 13 : 8);
    const double cells = (double)div_up((int64_t)config->sequences * units, 2 * (int64_t)MAX_BLOCK_THREADS) *
                         (300 + 8 * config->parts * d->sums);
    const double received =
        (double)config->sequences * row_bytes(d) * (config->scope == GRID ? 1 << config->tile_bits : 1);
    return (double)wave_count(d, config) *
           (scopes[config->scope].latency + (config->scope == CLUSTER ? 12 * config->blocks : 0) +
            received / scopes[config->scope].bytes_a_cycle + (double)div_up(config->sequences, N_TILE) * n_tile +
            cells);
}

// The general path's time step: its launches, its reading of the weights and rows, and its GEMMs.
static double general_cycles(const workload *d) {
    const double weights = (double)d->spec->gates * d->width * d->width, rows = (double)d->batch;
    const double terms_a_cycle = d->device->gpu.sm_count * (is_exact(d->spec) ? 100.0 : 2800.0 / d->size);
    return 10000 + d->directions * ((weights * d->size + rows * d->width * (d->backward ? 400 : 150)) / 1600 +
                                    rows * weights / terms_a_cycle);
}

static bool split_units(const workload *d, persistent_config *config) {
    config->blocks = (int)div_up(d->width, M_TILE << config->tile_bits);
    if ((config->scope == ONE_BLOCK) != (config->blocks == 1)) return false;
    config->groups_at_once = config->scope != CLUSTER               ? d->device->gpu.sm_count / config->blocks
                             : config->blocks <= MAX_CLUSTER_BLOCKS ? d->device->clusters[config->blocks]
                                                                    : 0;
    split_k(d, config);
    return config->groups_at_once;
}

// For weights that the chip cannot hold: as many blocks as there can be, with as many sequences each as will fit.
static bool configure_streaming(const workload *d, persistent_config *config) {
    *config = (persistent_config){GRID, .may_stream = true};
    while (1 << config->tile_bits < PERSISTENT_WARPS &&
           (M_TILE << config->tile_bits) * d->device->gpu.sm_count < d->width)
        config->tile_bits++;
    if (!split_units(d, config) || config->k_blocks > MAX_K_BLOCKS) return false;
    const int beyond_registers = config->spare_k_blocks;
    config->spare_k_blocks = 0;
    if (!assign_sequences(d, config)) return false;
    do config->spare_k_blocks++;
    while (config->spare_k_blocks <= beyond_registers && fits_in_shared(d, config));
    config->streamed_k_blocks = beyond_registers - --config->spare_k_blocks;
    return fits_in_shared(d, config);
}

static bool is_supported(const cuda_device *device, const layer_problem *problem) {
    const layer_spec *spec = problem->spec;
    return device->persistent && spec->precision != ISOBIT_I8 && spec->cell <= LAST_PERSISTENT_CELL &&
           !spec->projected && spec->units <= WIDEST &&
           (spec->cell == ISOBIT_RNN || (spec->rules[0].usual && spec->rules[1].usual)) && element_count(problem->x) &&
           problem->batch <= INT32_MAX / MAX_CLUSTER_BLOCKS / 4;
}

bool isobit_cuda_configure_persistent(const cuda_device *device, const layer_problem *problem, bool backward,
                                      persistent_config *best, bool *worthwhile) {
    if (!is_supported(device, problem)) return false;
    const layer_spec *spec = problem->spec;
    const workload d = {device,
                        spec,
                        backward,
                        problem->batch,
                        direction_count(problem->direction),
                        padded(spec->units),
                        size_of(spec->precision),
                        backward ? spec->gates : 1,
                        backward ? 1 : spec->gates};
    double least = INFINITY;
    for (group_scope scope = ONE_BLOCK; scope <= GRID; scope++)
        for (int tile_bits = 0; 1 << tile_bits <= PERSISTENT_WARPS; tile_bits++) {
            persistent_config config = {scope, .tile_bits = tile_bits};
            const double cycles =
                split_units(&d, &config) && assign_sequences(&d, &config) ? persistent_cycles(&d, &config) : INFINITY;
            if (cycles < least) least = cycles, *best = config;
        }
    if (least == INFINITY && configure_streaming(&d, best)) least = persistent_cycles(&d, best);
    *worthwhile = least < general_cycles(&d);
    return least < INFINITY;
}

// The block groups have at most twice as many rows as there are sequences, and one wave has no more than fit in its
// blocks' shared memory. Each block group then rounds its rows up to a whole N tile.
int64_t isobit_cuda_most_ring_bytes(const cuda_device *device, const layer_problem *problem, bool backward) {
    const layer_spec *spec = problem->spec;
    const int64_t width = padded(spec->units), row = (backward ? spec->gates : 1) * width * size_of(spec->precision);
    const int64_t least_record = (STATE_PLANES + STAGES * spec->gates) * width * (int64_t)sizeof(float);
    const int64_t sequences = problem->batch * direction_count(problem->direction);
    const int64_t groups = imin(sequences, device->gpu.sm_count / div_up(width, (int64_t)PERSISTENT_WARPS * M_TILE));
    const int64_t rows = imin(2 * sequences, (int64_t)device->gpu.sm_count * device->shared_bytes / least_record) +
                         groups * (N_TILE - 1);
    const int64_t most_padding = imin(2 * row, (int64_t)PERSISTENT_WARPS * K_BLOCK_FRAGMENTS(1) * FRAGMENT_BYTES);
    return RING_SLOTS * rows * (row + imax(most_padding, (int64_t)K_BLOCK_FRAGMENTS(1) * FRAGMENT_BYTES));
}
