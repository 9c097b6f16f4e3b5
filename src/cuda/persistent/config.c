// Estimates the cycles of a time step for each block size in each scope, and takes the fastest. The constants were
// measured on an H100.
#include "cuda/persistent/config.h"
#include "cuda/blas.h"
#include "cuda/persistent/small_plan.h"
#include "cuda/persistent/stepwise_plan.h"
#include "gpu/gemm/tiled.h"
#include "gpu/recurrent/weights.h"

#include <math.h>

enum {
    WIDEST = 1 << 13,      // No chip holds more, and this keeps every size within an int.
    MOVING_CYCLES = 20000, // The launches that only the general path has, before and after the steps.
    MAX_K_BLOCKS = 16,     // More would not stay in the cache.
};

static const struct {
    int latency;         // Of a step with nothing to do.
    int bytes_per_cycle; // Of the operands that reach a block.
} scopes[] = {[ONE_BLOCK] = {950, 1000}, [CLUSTER] = {950, 14}, [GRID] = {1700, 40}};

// One role's. Functions that take `all` take one for each role, and as many configurations.
typedef struct workload {
    const cuda_device *device;
    const layer_spec *spec;
    bool backward;
    int64_t steps, batch;
    int directions;
    role_shape shape;
} workload;

role_shape isobit_cuda_role_shape(const layer_spec *spec, bool backward, int index) {
    const block_role role = !spec->projected ? WHOLE_STEP
                            : index          ? PROJECTION_ROLE
                                             : CELL_ROLE,
                     sender = SENDING_ROLE(role);
    const isobit_cell cell = CELL_OF_ROLE(role, spec->cell);
    const int units = (int)(role == CELL_ROLE ? spec->units : spec->outputs);
    const int sender_width = padded(sender == CELL_ROLE ? spec->units : spec->outputs);
    const int received = backward ? GATES_OF(CELL_OF_ROLE(sender, spec->cell)) : 1;
    return (role_shape){role,
                        GATES_OF(cell),
                        PREACTS_OF(cell),
                        units,
                        padded(units),
                        sender_width,
                        received,
                        backward ? 1 : GATES_OF(cell),
                        received * sender_width * size_of(operand_type(spec))};
}

static bool quantises(const workload *work) { return work->spec->precision == ISOBIT_I8; }

static int64_t k_of(const workload *work) { return (int64_t)work->shape.received * work->shape.sender_width; }

static void split_k(const workload *work, persistent_config *config) {
    const int sums = work->shape.sums;
    const int k_blocks = (int)div_up(k_of(work) * isobit_type_size(work->spec->precision),
                                     (int64_t)K_BLOCK_FRAGMENTS(sums) * FRAGMENT_BYTES);
    config->parts = power_of_two_from(sums > 1 ? div_up(k_blocks, 2) : k_blocks, PERSISTENT_WARPS >> tile_bits(config));
    config->k_blocks = (int)div_up(k_blocks, config->parts);
    config->shared_k_blocks = (int)imax(config->k_blocks - REGISTER_K_BLOCKS, 0);
}

static int odd_multiple(int bytes, int of) { return (int)(div_up(bytes, of) | 1) * of; }

static int receive_buffers(const persistent_config *config) {
    return config->scope == GRID ? 0 : config->scope == CLUSTER ? 2 : 1;
}

// A row has as many threads as there are to spare. Beyond a warp they need a barrier, so they must have work to save.
static void share_quantising(const workload *work, persistent_config *config) {
    const int chunks = work->shape.sender_width / QUAD;
    const int spare = MAX_BLOCK_THREADS / power_of_two_from(config->sequences, MAX_BLOCK_THREADS);
    const int64_t wanted = imax(div_up(chunks, QUANTISED_CHUNKS), imin(spare, chunks > 4 * WARP ? chunks / 2 : WARP));
    config->row_thread_bits = TRAILING_ZEROS(power_of_two_from(wanted, MAX_BLOCK_THREADS));
    config->row_chunks = power_of_two_from(div_up(chunks, 1 << config->row_thread_bits), QUANTISED_CHUNKS);
}

// This and lay_out_chains place the weights and the operands, up to where the sums start. Pitches are odd multiples of
// what a lane takes at once, which keeps neighbouring lanes in different banks.
static void lay_out_mmas(const workload *work, persistent_config *config) {
    const int sums = work->shape.sums, fragments = config->parts * config->k_blocks * K_BLOCK_FRAGMENTS(sums);
    const bool reads_ring = config->scope == GRID && !quantises(work);
    const int pitch = (reads_ring ? fragments : fragments | 1) * FRAGMENT_BYTES;
    config->receive_pitch = quantises(work) ? work->shape.row_bytes : pitch;
    config->receive_bytes = (int)round_up(config->sequences, reads_ring ? N_TILE : 1) * config->receive_pitch;
    config->receive_buffer = (config->parts << tile_bits(config)) * config->shared_k_blocks * K_BLOCK_FRAGMENTS(sums) *
                             sums * TILE_FRAGMENT_BYTES;
    config->sums = config->receive_buffer + receive_buffers(config) * config->receive_bytes;
    if (!quantises(work)) return;
    share_quantising(work, config);
    config->quantised = config->sums;
    config->quantised_pitch = pitch;
    config->row_scales = config->quantised + config->sequences * pitch;
    config->sums = config->row_scales + config->sequences * CHUNK_BYTES + 2 * PERSISTENT_WARPS * (int)sizeof(uint32_t);
}

static int chains_of(const workload *work, const persistent_config *config) {
    return work->shape.sums * work->shape.received << config->pair_bits;
}

static void lay_out_chains(const workload *work, persistent_config *config) {
    const int rows = config->sequences * work->shape.received;
    config->receive_pitch = work->shape.row_bytes + (config->scope == GRID ? 0 : CHUNK_BYTES);
    config->receive_bytes = config->sequences * config->receive_pitch;
    config->receive_buffer = chains_of(work, config) * 2 * work->shape.sender_width * (int)sizeof(float);
    config->sums = config->receive_buffer + receive_buffers(config) * config->receive_bytes;
    for (config->window_bits = 2;
         rows << (config->window_bits + 1) <= WINDOW_CHUNKS && QUAD << config->window_bits < work->shape.sender_width;)
        config->window_bits++;
    if (config->scope == GRID) config->sums += 2 * rows * ((1 << config->window_bits) + 1) * CHUNK_BYTES;
}

// The cycles in which a block's chains take QUAD values of K. A lone warp issues an instruction every two cycles, and a
// load of 16 bytes keeps shared memory busy for four, or for two if neighbouring lanes share it.
static double chain_cycles(const workload *work, const persistent_config *config) {
    const int64_t warps = div_up((int64_t)chains_of(work, config) * config->threads_down, WARP);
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
           (best->scope != GRID || best->sequences * work->shape.received << best->window_bits <= WINDOW_CHUNKS);
}

static bool fits_in_shared(const workload *work, persistent_config *config) {
    const int count = config->sequences, items = (int)round_up(count << config->pair_bits, WARP);
    const int planes = STATE_PLANES + STAGES * staged_planes(work->shape.gates, work->shape.preacts, work->backward);
    (is_exact(work->spec) ? lay_out_chains : lay_out_mmas)(work, config);
    if (is_exact(work->spec) && !share_chains(work, config)) return false;
    config->sums_pitch = odd_multiple(config->parts * PART_BYTES(work->shape.sums),
                                      (int)imin(PART_BYTES(work->shape.sums), CHUNK_BYTES));
    config->sequence_sums_pitch = config->sums_pitch << config->pair_bits;
    config->records = config->sums + items * config->sums_pitch + ((items >> config->pair_bits) / 2 + 2) * SUMS_SHIFT;
    config->end =
        config->records + (int)div_up(items, MAX_BLOCK_THREADS) * planes * PLANE_BYTES + 2 * (int)sizeof(uint64_t);
    return config->end <= work->device->shared_bytes;
}

static int64_t wave_count(const workload *work, const persistent_config *config) {
    return div_up((int64_t)config->groups * work->directions, config->groups_at_once);
}

static bool try_sequences(const workload *all, persistent_config *configs, int64_t sequences) {
    EACH_ROLE (i, all->spec) {
        configs[i].sequences = (int)sequences;
        configs[i].groups = (int)div_up(all->batch, sequences);
        if (!fits_in_shared(&all[i], &configs[i])) return false;
    }
    return true;
}

// Block groups fill the chip, in as few waves as their shared memory allows.
static bool assign_sequences(const workload *all, persistent_config *configs) {
    const int64_t most = 256, groups = imax(configs->groups_at_once / all->directions, 1);
    int64_t sequences = imin(div_up(all->batch, groups), most);
    while (sequences && !try_sequences(all, configs, sequences)) sequences--;
    if (sequences == 0) return false;
    return try_sequences(all, configs,
                         div_up(all->batch, wave_count(all, configs) * configs->groups_at_once / all->directions));
}

static double gemm_cycles(const workload *work, const persistent_config *config) {
    if (is_exact(work->spec)) {
        const int width = work->shape.sender_width;
        const int64_t windows = config->scope == GRID ? div_up(width, QUAD << config->window_bits) : 1;
        const double stalls = config->thread_sequences == MOST_THREAD_SEQUENCES ? 1.4 : 1;
        return stalls * width / QUAD * chain_cycles(work, config) + 850 * (double)(windows - 1);
    }
    const int warps = config->parts << tile_bits(config);
    const double mmas = (config->k_blocks + 1.5 * config->shared_k_blocks + 6 * config->streamed_k_blocks) * 8;
    return (double)div_up(config->sequences, N_TILE) * (100 + mmas * (warps > 4 ? 13 : 8));
}

static double quantising_cycles(const workload *work, const persistent_config *config) {
    if (!quantises(work)) return 0;
    const int64_t turns = div_up(config->sequences << config->row_thread_bits, MAX_BLOCK_THREADS);
    return (double)(turns * (500 + 150 * config->row_chunks) + (config->scope == GRID ? 600 * (turns - 1) : 0));
}

static double role_cycles(const workload *work, const persistent_config *config) {
    const bool exact = has_cpu_bits(work->spec);
    const int formula = work->shape.role == PROJECTION_ROLE ? 150 : exact ? 600 : 300;
    const double cells = (double)div_up(config->sequences << config->pair_bits, MAX_BLOCK_THREADS) *
                         (formula + 8 * config->parts * work->shape.sums);
    const int readers = config->scope == GRID && !exact ? 1 << tile_bits(config) : 1;
    const double received = (double)config->sequences * work->shape.row_bytes * readers;
    return scopes[config->scope].latency + (config->scope == CLUSTER ? 12 * config->blocks : 0) +
           received / scopes[config->scope].bytes_per_cycle + quantising_cycles(work, config) +
           gemm_cycles(work, config) + cells;
}

// For a block to start, and to load its weights and the state. A grid must also clear its ring.
static double loading_cycles(const workload *work, const persistent_config *config) {
    const int64_t weights = k_of(work) * work->shape.sums * (2 << config->pair_bits);
    return (config->scope == GRID ? 10000 : 5000) + (double)(weights * isobit_type_size(work->spec->precision)) / 12 +
           (double)(4 * (config->sequences << config->pair_bits));
}

static double persistent_cycles(const workload *all, const persistent_config *configs) {
    double cycles = loading_cycles(all, configs) / (double)all->steps;
    EACH_ROLE (i, all->spec) cycles += role_cycles(&all[i], &configs[i]);
    return (double)wave_count(all, configs) * cycles;
}

// A stage of the general path's time step: its launches, its reading of the weights and rows, and its GEMMs.
static double general_cycles(const workload *work) {
    const gpu_device *device = &work->device->gpu;
    const gemm_job step = {work->batch,
                           k_of(work),
                           (int64_t)work->shape.sums * work->shape.width,
                           work->directions,
                           .tf32 = !is_exact(work->spec),
                           .weights.type = operand_type(work->spec)};
    const double rows = (double)work->batch;
    const double gemms = is_exact(work->spec) && !work->backward ? isobit_gpu_tiled_cycles(device, &step)
                                                                 : isobit_cuda_blas_cycles(device, &step);
    // Backward, cuBLAS's f32 GEMMs are slow with so few rows and so long a K.
    return (10000 + work->directions * rows * work->shape.width * (work->backward ? 400 : 90) / 1600 + gemms) *
           (is_exact(work->spec) && work->backward ? 2.2 : 1);
}

static bool split_units(const workload *all, persistent_config *configs) {
    const group_scope scope = configs->scope;
    int blocks = 0;
    EACH_ROLE (i, all->spec) {
        configs[i].first_block = blocks;
        blocks += configs[i].blocks = (int)div_up(all[i].shape.width, 2 << configs[i].pair_bits);
        configs[i].parts = all[i].shape.received;
        if (!is_exact(all->spec)) split_k(&all[i], &configs[i]);
    }
    const int at_once = scope != CLUSTER               ? all->device->gpu.sm_count / blocks
                        : blocks <= MAX_CLUSTER_BLOCKS ? all->device->clusters[blocks]
                                                       : 0;
    EACH_ROLE (i, all->spec) configs[i].group_blocks = blocks, configs[i].groups_at_once = at_once;
    return at_once && (scope == ONE_BLOCK) == (blocks == 1);
}

// For weights that the chip cannot hold: as many blocks as there can be, with as many sequences each as will fit.
static bool configure_streaming(const workload *work, persistent_config *config) {
    if (is_exact(work->spec) || work->spec->projected) return false;
    *config = (persistent_config){.scope = GRID, .pair_bits = TILE_PAIR_BITS, .may_stream = true};
    while (1 << tile_bits(config) < PERSISTENT_WARPS &&
           (2 << config->pair_bits) * work->device->gpu.sm_count < work->shape.width)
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

// Tries each size of block for each role, in each scope.
static double configure_on_chip(const workload *all, persistent_choice *best) {
    const int fewest = TILE_PAIR_BITS - is_exact(all->spec), most = TRAILING_ZEROS(PERSISTENT_WARPS * M_TILE / 2);
    double least = INFINITY;
    for (group_scope scope = ONE_BLOCK; scope <= GRID; scope++)
        for (int first = fewest; first <= most; first++)
            for (int second = fewest; second <= (all->spec->projected ? most : fewest); second++) {
                persistent_choice c = {.of = {{scope, .pair_bits = first}, {scope, .pair_bits = second}}};
                const bool fits = split_units(all, c.of) && assign_sequences(all, c.of);
                if (fits && persistent_cycles(all, c.of) < least) least = persistent_cycles(all, c.of), *best = c;
            }
    return least;
}

static bool is_supported(const cuda_device *device, const layer_problem *problem) {
    const layer_spec *spec = problem->spec;
    return device->persistent && spec->cell <= LAST_PERSISTENT_CELL && imax(spec->units, spec->outputs) <= WIDEST &&
           (spec->cell == ISOBIT_RNN || (spec->rules[0].usual_gates && spec->rules[1].usual_gates)) &&
           element_count(problem->x) && problem->batch <= INT32_MAX / MAX_CLUSTER_BLOCKS / 4;
}

bool isobit_cuda_configure_persistent(const cuda_device *device, const layer_problem *problem, bool backward,
                                      persistent_choice *best, bool *worthwhile) {
    if (!is_supported(device, problem)) return false;
    const layer_spec *spec = problem->spec;
    workload all[MAX_ROLES];
    double general = (double)MOVING_CYCLES / (double)problem->steps;
    EACH_ROLE (i, spec) {
        all[i] = (workload){device,
                            spec,
                            backward,
                            problem->steps,
                            problem->batch,
                            direction_count(problem->direction),
                            isobit_cuda_role_shape(spec, backward, i)};
        general += general_cycles(&all[i]);
    }
    double least = configure_on_chip(all, best);
    persistent_choice streaming = {BLOCK_GROUPS};
    if (least == INFINITY && configure_streaming(all, streaming.of))
        least = persistent_cycles(all, streaming.of), *best = streaming;
    if (isobit_cuda_is_plain_inference(problem)) {
        const double small = isobit_cuda_small_cycles(&device->gpu, problem);
        const double stepwise = isobit_cuda_stepwise_cycles(&device->gpu, problem);
        if (small < least) least = small, best->method = SMALL_KERNEL;
        if (stepwise < least) least = stepwise, best->method = STEPWISE;
    }
    *worthwhile = least < general;
    return least < INFINITY;
}

// The block groups have at most twice as many rows as there are sequences, and one wave has no more than fit in its
// blocks' shared memory. Each block group then rounds its rows up to a whole N tile.
int64_t isobit_cuda_most_ring_bytes(const cuda_device *device, const layer_problem *problem, int64_t row_bytes) {
    const layer_spec *spec = problem->spec;
    const int64_t width = padded(spec->units);
    const int64_t least_record = (STATE_PLANES + STAGES * spec->gates) * width * (int64_t)sizeof(float);
    const int64_t sequences = problem->batch * direction_count(problem->direction);
    const int64_t groups = imin(sequences, device->gpu.sm_count / div_up(width, (int64_t)PERSISTENT_WARPS * M_TILE));
    const int64_t rows = imin(2 * sequences, (int64_t)device->gpu.sm_count * device->shared_bytes / least_record) +
                         groups * (N_TILE - 1);
    const int64_t most_padding = imin(2 * row_bytes, (int64_t)PERSISTENT_WARPS * K_BLOCK_FRAGMENTS(1) * FRAGMENT_BYTES);
    return RING_SLOTS * rows * (row_bytes + imax(most_padding, (int64_t)K_BLOCK_FRAGMENTS(1) * FRAGMENT_BYTES));
}
