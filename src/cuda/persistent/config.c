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
    int latency;         // Of a step with nothing to do.
    int bytes_per_cycle; // Of the operands that reach a block.
} scopes[] = {[ONE_BLOCK] = {950, 1000}, [CLUSTER] = {950, 14}, [GRID] = {1700, 40}};

typedef struct workload {
    const cuda_device *device;
    const layer_spec *spec;
    bool backward;
    int64_t steps, batch;
    int directions, width, size;
    int operands, sums; // For each unit.
} workload;

static int row_bytes(const workload *work) { return work->operands * work->width * work->size; }

static void split_k(const workload *work, persistent_config *config) {
    const int k_blocks = (int)div_up(row_bytes(work), (int64_t)K_BLOCK_FRAGMENTS(work->sums) * FRAGMENT_BYTES);
    config->parts =
        power_of_two_from(work->sums > 1 ? div_up(k_blocks, 2) : k_blocks, PERSISTENT_WARPS >> tile_bits(config));
    config->k_blocks = (int)div_up(k_blocks, config->parts);
    config->shared_k_blocks = (int)imax(config->k_blocks - REGISTER_K_BLOCKS, 0);
}

static int odd_multiple(int bytes, int of) { return (int)(div_up(bytes, of) | 1) * of; }

// These two lay out the weights and the operands. Pitches are odd multiples of what a lane takes at once, which keeps
// neighbouring lanes in different banks.

static int receive_buffers(const persistent_config *config) {
    return config->scope == GRID ? 0 : config->scope == CLUSTER ? 2 : 1;
}

static void lay_out_mmas(const workload *work, persistent_config *config) {
    const int fragments = config->parts * config->k_blocks * K_BLOCK_FRAGMENTS(work->sums);
    config->receive_pitch = (config->scope == GRID ? fragments : fragments | 1) * FRAGMENT_BYTES;
    config->receive_bytes =
        (int)round_up(config->sequences, config->scope == GRID ? N_TILE : 1) * config->receive_pitch;
    config->receive_buffer = (config->parts << tile_bits(config)) * config->shared_k_blocks *
                             K_BLOCK_FRAGMENTS(work->sums) * work->sums * TILE_FRAGMENT_BYTES;
    config->sums = config->receive_buffer + receive_buffers(config) * config->receive_bytes;
}

static void lay_out_chains(const workload *work, persistent_config *config) {
    const int rows = config->sequences * work->operands;
    config->receive_pitch = row_bytes(work) + (config->scope == GRID ? 0 : CHUNK_BYTES);
    config->receive_bytes = config->sequences * config->receive_pitch;
    config->receive_buffer = (work->spec->gates << config->pair_bits) * 2 * work->width * work->size;
    config->sums = config->receive_buffer + receive_buffers(config) * config->receive_bytes;
    for (config->window_bits = 2;
         rows << (config->window_bits + 1) <= WINDOW_CHUNKS && QUAD << config->window_bits < work->width;)
        config->window_bits++;
    if (config->scope == GRID) config->sums += 2 * rows * ((1 << config->window_bits) + 1) * CHUNK_BYTES;
}

// The cycles in which a block's chains take QUAD values of K. A lone warp issues an instruction every two cycles, and a
// load of 16 bytes keeps shared memory busy for four, or for two if neighbouring lanes share it.
static double chain_cycles(const workload *work, const persistent_config *config) {
    const int64_t warps = div_up((work->spec->gates << config->pair_bits) * config->threads_down, WARP);
    const int64_t count = config->thread_sequences, loads = (config->threads_down > 1 ? 4 : 8) + 2 * count;
    return warps > PERSISTENT_WARPS ? INFINITY : fmax((double)imax(30, 16 * count + 10), 1.2 * (double)(warps * loads));
}

static bool share_chains(const workload *work, persistent_config *best) {
    double least = INFINITY;
    persistent_config config = *best;
    for (config.thread_sequences = 1; config.thread_sequences <= MOST_THREAD_SEQUENCES; config.thread_sequences *= 2) {
        const int64_t down = div_up(config.sequences, config.thread_sequences);
        config.threads_down = (int)(down > 1 ? round_up(down, 2) : 1);
        if (chain_cycles(work, &config) < least) least = chain_cycles(work, &config), *best = config;
    }
    return least < INFINITY &&
           (best->scope != GRID || best->sequences * work->operands << best->window_bits <= WINDOW_CHUNKS);
}

static bool fits_in_shared(const workload *work, persistent_config *config) {
    const int count = config->sequences, items = (int)round_up(count << config->pair_bits, WARP);
    const int planes = STATE_PLANES + STAGES * staged_planes(work->spec->gates, work->spec->preacts, work->backward);
    (is_exact(work->spec) ? lay_out_chains : lay_out_mmas)(work, config);
    if (is_exact(work->spec) && !share_chains(work, config)) return false;
    config->sums_pitch =
        odd_multiple(config->parts * PART_BYTES(work->sums), (int)imin(PART_BYTES(work->sums), CHUNK_BYTES));
    config->sequence_sums_pitch = config->sums_pitch << config->pair_bits;
    config->records = config->sums + items * config->sums_pitch + ((items >> config->pair_bits) / 2 + 2) * SUMS_SHIFT;
    config->end =
        config->records + (int)div_up(items, MAX_BLOCK_THREADS) * planes * PLANE_BYTES + 2 * (int)sizeof(uint64_t);
    return config->end <= work->device->shared_bytes;
}

static int64_t wave_count(const workload *work, const persistent_config *config) {
    return div_up((int64_t)config->groups * work->directions, config->groups_at_once);
}

// Block groups fill the chip, in as few waves as their shared memory allows.
static bool assign_sequences(const workload *work, persistent_config *config) {
    const int64_t most = 256, groups = imax(config->groups_at_once / work->directions, 1);
    config->sequences = (int)imin(div_up(work->batch, groups), most);
    while (config->sequences && !fits_in_shared(work, config)) config->sequences--;
    if (config->sequences == 0) return false;
    config->groups = (int)div_up(work->batch, config->sequences);
    config->sequences = (int)div_up(work->batch, wave_count(work, config) * config->groups_at_once / work->directions);
    config->groups = (int)div_up(work->batch, config->sequences);
    return fits_in_shared(work, config);
}

static double gemm_cycles(const workload *work, const persistent_config *config) {
    if (is_exact(work->spec)) {
        const int64_t windows = config->scope == GRID ? div_up(work->width, QUAD << config->window_bits) : 1;
        return (double)work->width / QUAD * chain_cycles(work, config) + 850 * (double)(windows - 1);
    }
    const int warps = config->parts << tile_bits(config);
    const double mmas = (config->k_blocks + 1.5 * config->shared_k_blocks + 6 * config->streamed_k_blocks) * 8;
    return (double)div_up(config->sequences, N_TILE) * (100 + mmas * (warps > 4 ? 13 : 8));
}

static double persistent_cycles(const workload *work, const persistent_config *config) {
    const double cells = (double)div_up(config->sequences << config->pair_bits, MAX_BLOCK_THREADS) *
                         ((is_exact(work->spec) ? 600 : 300) + 8 * config->parts * work->sums);
    const int readers = config->scope == GRID && !is_exact(work->spec) ? 1 << tile_bits(config) : 1;
    const double received = (double)config->sequences * row_bytes(work) * readers;
    return (double)wave_count(work, config) *
           (scopes[config->scope].latency + (config->scope == CLUSTER ? 12 * config->blocks : 0) +
            received / scopes[config->scope].bytes_per_cycle + gemm_cycles(work, config) + cells +
            (double)LOADING_CYCLES / (double)work->steps);
}

// The general path's time step: its launches, its reading of the weights and rows, and its GEMMs.
static double general_cycles(const workload *work) {
    const double weights = (double)work->spec->gates * work->width * work->width, rows = (double)work->batch;
    const double terms_per_cycle = work->device->gpu.sm_count * (is_exact(work->spec) ? 100.0 : 2800.0 / work->size);
    const gemm_job step = {work->batch, work->width, (int64_t)work->spec->gates * work->width, work->directions,
                           .weights.type = ISOBIT_F32};
    const double gemms = is_exact(work->spec) && !work->backward
                             ? isobit_gpu_tiled_cycles(&work->device->gpu, &step)
                             : work->directions * (weights * work->size / 1600 + rows * weights / terms_per_cycle);
    // Backward, cuBLAS's f32 GEMMs are slow with so few rows and so long a K.
    return (10000 + work->directions * rows * work->width * (work->backward ? 400 : 150) / 1600 + gemms) *
           (is_exact(work->spec) && work->backward ? 2.2 : 1);
}

static bool split_units(const workload *work, persistent_config *config) {
    config->blocks = (int)div_up(work->width, 2 << config->pair_bits);
    if ((config->scope == ONE_BLOCK) != (config->blocks == 1)) return false;
    config->groups_at_once = config->scope != CLUSTER               ? work->device->gpu.sm_count / config->blocks
                             : config->blocks <= MAX_CLUSTER_BLOCKS ? work->device->clusters[config->blocks]
                                                                    : 0;
    config->parts = work->operands;
    if (!is_exact(work->spec)) split_k(work, config);
    return config->groups_at_once;
}

// For weights that the chip cannot hold: as many blocks as there can be, with as many sequences each as will fit.
static bool configure_streaming(const workload *work, persistent_config *config) {
    *config = (persistent_config){.scope = GRID, .pair_bits = TILE_PAIR_BITS, .may_stream = true};
    while (1 << tile_bits(config) < PERSISTENT_WARPS &&
           (2 << config->pair_bits) * work->device->gpu.sm_count < work->width)
        config->pair_bits++;
    if (!split_units(work, config) || config->k_blocks > MAX_K_BLOCKS) return false;
    const int beyond_registers = config->shared_k_blocks;
    config->shared_k_blocks = 0;
    if (!assign_sequences(work, config)) return false;
    do config->shared_k_blocks++;
    while (config->shared_k_blocks <= beyond_registers && fits_in_shared(work, config));
    config->streamed_k_blocks = beyond_registers - --config->shared_k_blocks;
    return fits_in_shared(work, config);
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
    const workload work = {device,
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
            const double cycles = split_units(&work, &config) && assign_sequences(&work, &config)
                                      ? persistent_cycles(&work, &config)
                                      : INFINITY;
            if (cycles < least) least = cycles, *best = config;
        }
    if (least == INFINITY && !is_exact(spec) && configure_streaming(&work, best))
        least = persistent_cycles(&work, best);
    const double small = isobit_cuda_small_cycles(&device->gpu, problem);
    if (least < INFINITY && small < least) least = small, best->small = true;
    *worthwhile = least < general_cycles(&work);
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
