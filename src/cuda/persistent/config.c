// Estimates the cycles of a time step for each block size in each scope, and takes the fastest. The constants were
// measured on an H100.
#include "cuda/persistent/config.h"
#include "cuda/persistent/small_plan.h"
#include "gpu/gemm/tiled.h"
#include "gpu/recurrent/weights.h"

#include <math.h>

enum {
    WIDEST = 1 << 13,      // No chip holds more, and this keeps every size within an int.
    LOADING_CYCLES = 6000, // For a block to start and load its weights.
    MAX_K_BLOCKS = 16,     // More would not stay in the cache.
};

static const struct {
    int latency;       // Of a step with nothing to do.
    int bytes_a_cycle; // Of the operands that reach a block.
} scopes[] = {[ONE_BLOCK] = {950, 1000}, [CLUSTER] = {950, 14}, [GRID] = {1700, 40}};

typedef struct workload {
    const cuda_device *device;
    const layer_spec *spec;
    bool backward;
    int64_t steps, batch;
    int directions, width, size;
    int operands, sums; // For each unit.
} workload;

static int row_bytes(const workload *d) { return d->operands * d->width * d->size; }

static void split_k(const workload *d, persistent_config *config) {
    const int k_blocks = (int)div_up(row_bytes(d), (int64_t)K_BLOCK_FRAGMENTS(d->sums) * FRAGMENT_BYTES);
    config->parts =
        power_of_two_from(d->sums > 1 ? div_up(k_blocks, 2) : k_blocks, PERSISTENT_WARPS >> tile_bits(config));
    config->k_blocks = (int)div_up(k_blocks, config->parts);
    config->spare_k_blocks = (int)imax(config->k_blocks - REGISTER_K_BLOCKS, 0);
}

static int odd_multiple(int bytes, int of) { return (int)(div_up(bytes, of) | 1) * of; }

// These two lay out the weights and the operands. Pitches are odd multiples of what a lane takes at once, which keeps
// neighbouring lanes in different banks.

static int receive_buffers(const persistent_config *config) {
    return config->scope == GRID ? 0 : config->scope == CLUSTER ? 2 : 1;
}

static void lay_out_mmas(const workload *d, persistent_config *config) {
    const int fragments = config->parts * config->k_blocks * K_BLOCK_FRAGMENTS(d->sums);
    config->receive_pitch = (config->scope == GRID ? fragments : fragments | 1) * FRAGMENT_BYTES;
    config->receive_bytes =
        (int)round_up(config->sequences, config->scope == GRID ? N_TILE : 1) * config->receive_pitch;
    config->receive_buffer = (config->parts << tile_bits(config)) * config->spare_k_blocks *
                             K_BLOCK_FRAGMENTS(d->sums) * d->sums * TILE_FRAGMENT_BYTES;
    config->sums = config->receive_buffer + receive_buffers(config) * config->receive_bytes;
}

static void lay_out_chains(const workload *d, persistent_config *config) {
    const int rows = config->sequences * d->operands;
    config->receive_pitch = row_bytes(d) + (config->scope == GRID ? 0 : CHUNK_BYTES);
    config->receive_bytes = config->sequences * config->receive_pitch;
    config->receive_buffer = (d->spec->gates << config->pair_bits) * 2 * d->width * d->size;
    config->sums = config->receive_buffer + receive_buffers(config) * config->receive_bytes;
    for (config->window_bits = 2;
         rows << (config->window_bits + 1) <= WINDOW_CHUNKS && FOUR << config->window_bits < d->width;)
        config->window_bits++;
    if (config->scope == GRID) config->sums += 2 * rows * ((1 << config->window_bits) + 1) * CHUNK_BYTES;
}

// The cycles in which a block's chains take FOUR values of K. A lone warp issues an instruction every two cycles, and a
// load of 16 bytes keeps shared memory busy for four, or for two if neighbouring lanes share it.
static double chain_cycles(const workload *d, const persistent_config *config) {
    const int64_t warps = div_up((d->spec->gates << config->pair_bits) * config->threads_down, WARP);
    const int64_t count = config->thread_sequences, loads = (config->threads_down > 1 ? 4 : 8) + 2 * count;
    return warps > PERSISTENT_WARPS ? INFINITY : fmax((double)imax(30, 16 * count + 10), 1.2 * (double)(warps * loads));
}

static bool share_chains(const workload *d, persistent_config *best) {
    double least = INFINITY;
    persistent_config config = *best;
    for (config.thread_sequences = 1; config.thread_sequences <= MOST_THREAD_SEQUENCES; config.thread_sequences *= 2) {
        const int64_t down = div_up(config.sequences, config.thread_sequences);
        config.threads_down = (int)(down > 1 ? round_up(down, 2) : 1);
        if (chain_cycles(d, &config) < least) least = chain_cycles(d, &config), *best = config;
    }
    return least < INFINITY &&
           (best->scope != GRID || best->sequences * d->operands << best->window_bits <= WINDOW_CHUNKS);
}

static bool fits_in_shared(const workload *d, persistent_config *config) {
    const int count = config->sequences, items = (int)round_up(count << config->pair_bits, WARP);
    const int planes = STATE_PLANES + STAGES * staged_planes(d->spec->gates, d->spec->preacts, d->backward);
    (is_exact(d->spec) ? lay_out_chains : lay_out_mmas)(d, config);
    if (is_exact(d->spec) && !share_chains(d, config)) return false;
    config->sums_pitch = odd_multiple(config->parts * PART_BYTES(d->sums), (int)imin(PART_BYTES(d->sums), CHUNK_BYTES));
    config->sequence_sums_pitch = config->sums_pitch << config->pair_bits;
    config->records = config->sums + items * config->sums_pitch + ((items >> config->pair_bits) / 2 + 2) * SUMS_SHIFT;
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

static double gemm_cycles(const workload *d, const persistent_config *config) {
    if (is_exact(d->spec)) {
        const int64_t windows = config->scope == GRID ? div_up(d->width, FOUR << config->window_bits) : 1;
        return (double)d->width / FOUR * chain_cycles(d, config) + 850 * (double)(windows - 1);
    }
    const int warps = config->parts << tile_bits(config);
    const double mmas = (config->k_blocks + 1.5 * config->spare_k_blocks + 6 * config->streamed_k_blocks) * 8;
    return (double)div_up(config->sequences, N_TILE) * (100 + mmas * (warps > 4 ? 13 : 8));
}

static double persistent_cycles(const workload *d, const persistent_config *config) {
    const double cells = (double)div_up(config->sequences << config->pair_bits, MAX_BLOCK_THREADS) *
                         ((is_exact(d->spec) ? 600 : 300) + 8 * config->parts * d->sums);
    const int readers = config->scope == GRID && !is_exact(d->spec) ? 1 << tile_bits(config) : 1;
    const double received = (double)config->sequences * row_bytes(d) * readers;
    return (double)wave_count(d, config) *
           (scopes[config->scope].latency + (config->scope == CLUSTER ? 12 * config->blocks : 0) +
            received / scopes[config->scope].bytes_a_cycle + gemm_cycles(d, config) + cells +
            (double)LOADING_CYCLES / (double)d->steps);
}

// The general path's time step: its launches, its reading of the weights and rows, and its GEMMs.
static double general_cycles(const workload *d) {
    const double weights = (double)d->spec->gates * d->width * d->width, rows = (double)d->batch;
    const double terms_a_cycle = d->device->gpu.sm_count * (is_exact(d->spec) ? 100.0 : 2800.0 / d->size);
    const gemm_job step = {d->batch, d->width, (int64_t)d->spec->gates * d->width, d->directions,
                           .weights.type = ISOBIT_F32};
    const double gemms = is_exact(d->spec) && !d->backward
                             ? isobit_gpu_tiled_cycles(&d->device->gpu, &step)
                             : d->directions * (weights * d->size / 1600 + rows * weights / terms_a_cycle);
    // Backward, cuBLAS's f32 GEMMs are slow with so few rows and so long a K.
    return (10000 + d->directions * rows * d->width * (d->backward ? 400 : 150) / 1600 + gemms) *
           (is_exact(d->spec) && d->backward ? 2.2 : 1);
}

static bool split_units(const workload *d, persistent_config *config) {
    config->blocks = (int)div_up(d->width, 2 << config->pair_bits);
    if ((config->scope == ONE_BLOCK) != (config->blocks == 1)) return false;
    config->groups_at_once = config->scope != CLUSTER               ? d->device->gpu.sm_count / config->blocks
                             : config->blocks <= MAX_CLUSTER_BLOCKS ? d->device->clusters[config->blocks]
                                                                    : 0;
    config->parts = d->operands;
    if (!is_exact(d->spec)) split_k(d, config);
    return config->groups_at_once;
}

// For weights that the chip cannot hold: as many blocks as there can be, with as many sequences each as will fit.
static bool configure_streaming(const workload *d, persistent_config *config) {
    *config = (persistent_config){.scope = GRID, .pair_bits = TILE_PAIR_BITS, .may_stream = true};
    while (1 << tile_bits(config) < PERSISTENT_WARPS && (2 << config->pair_bits) * d->device->gpu.sm_count < d->width)
        config->pair_bits++;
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
           (spec->cell == ISOBIT_RNN || (spec->rules[0].usual_gates && spec->rules[1].usual_gates)) &&
           element_count(problem->x) && problem->batch <= INT32_MAX / MAX_CLUSTER_BLOCKS / 4;
}

bool isobit_cuda_configure_persistent(const cuda_device *device, const layer_problem *problem, bool backward,
                                      persistent_config *best, bool *worthwhile) {
    if (!is_supported(device, problem)) return false;
    const layer_spec *spec = problem->spec;
    const workload d = {device,
                        spec,
                        backward,
                        problem->steps,
                        problem->batch,
                        direction_count(problem->direction),
                        padded(spec->units),
                        size_of(spec->precision),
                        backward ? spec->gates : 1,
                        backward ? 1 : spec->gates};
    double least = INFINITY;
    for (group_scope scope = ONE_BLOCK; scope <= GRID; scope++)
        for (int bits = TILE_PAIR_BITS - is_exact(spec); 2 << bits <= PERSISTENT_WARPS * M_TILE; bits++) {
            persistent_config config = {.scope = scope, .pair_bits = bits};
            const double cycles =
                split_units(&d, &config) && assign_sequences(&d, &config) ? persistent_cycles(&d, &config) : INFINITY;
            if (cycles < least) least = cycles, *best = config;
        }
    if (least == INFINITY && !is_exact(spec) && configure_streaming(&d, best)) least = persistent_cycles(&d, best);
    const double small = isobit_cuda_small_cycles(&device->gpu, problem);
    if (least < INFINITY && small < least) least = small, best->small = true;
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
