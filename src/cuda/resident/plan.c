// Every size of block, in every scope, gets an estimate of its cycles for a step. The figures are an H100's.
#include "cuda/resident/plan.h"
#include "gpu/recurrent/weights.h"

enum {
    WIDEST = 1 << 13, // No chip holds more, and this keeps every size within an int.
    MAX_BUNDLES = 16, // More would not stay in the cache.
};

static const struct {
    int latency;       // Of a step with nothing to do.
    int bytes_a_cycle; // Of the operands that reach a block.
} scopes[] = {[ONE_BLOCK] = {950, 1000}, [CLUSTER] = {950, 14}, [GRID] = {1700, 40}};

typedef struct demand {
    const cuda_device *device;
    const layer_spec *spec;
    bool backward;
    int64_t batch;
    int directions, width, size;
    int operands, sums; // For each unit.
} demand;

static bool is_exact(const layer_spec *spec) { return spec->precision == ISOBIT_F32 && !spec->tf32; }

static int row_bytes(const demand *d) { return d->operands * d->width * d->size; }

static void share_weights(const demand *d, resident_plan *plan) {
    const int bundles = (int)div_up(row_bytes(d), (int64_t)BUNDLE_SLICES(d->sums) * SLICE_BYTES);
    plan->parts = power_of_two_from(d->sums > 1 ? div_up(bundles, 2) : bundles, RESIDENT_WARPS >> plan->tile_bits);
    plan->bundles = (int)div_up(bundles, plan->parts);
    plan->spare_bundles = (int)imax(plan->bundles - HELD_BUNDLES, 0);
}

static int odd_multiple(int bytes, int of) { return (int)(div_up(bytes, of) | 1) * of; }

// Pitches are odd multiples of what a lane takes at once, which keeps neighbouring lanes in different banks.
static bool fits_in_shared(const demand *d, resident_plan *plan) {
    const int count = plan->sequences, sites = (int)round_up(count * TILE_UNITS / 2 << plan->tile_bits, WARP);
    const int planes = STATE_PLANES + STAGES * staged_planes(d->spec->gates, d->spec->preacts, d->backward);
    const int inboxes = plan->scope == GRID ? 0 : plan->scope == CLUSTER ? 2 : 1;
    const int slices = plan->parts * plan->bundles * BUNDLE_SLICES(d->sums);
    plan->inbox_pitch = (plan->scope == GRID ? slices : slices | 1) * SLICE_BYTES;
    plan->inbox_bytes = (int)round_up(count, plan->scope == GRID ? FILE_SEQUENCES : 1) * plan->inbox_pitch;
    plan->sums_pitch = odd_multiple(plan->parts * PART_BYTES(d->sums), (int)imin(PART_BYTES(d->sums), CHUNK_BYTES));
    plan->sequence_sums_pitch = plan->sums_pitch * TILE_UNITS / 2 << plan->tile_bits;
    plan->inbox =
        (plan->parts << plan->tile_bits) * plan->spare_bundles * BUNDLE_SLICES(d->sums) * d->sums * TILE_SLICE_BYTES;
    plan->sums = plan->inbox + inboxes * plan->inbox_bytes;
    plan->records = plan->sums + sites * plan->sums_pitch + (count / 2 + 2) * SUMS_SHIFT;
    plan->end =
        plan->records + (int)div_up(sites, MAX_BLOCK_THREADS) * planes * PLANE_BYTES + 2 * (int)sizeof(uint64_t);
    return plan->end <= d->device->shared_bytes;
}

static int64_t wave_count(const demand *d, const resident_plan *plan) {
    return div_up((int64_t)plan->teams * d->directions, plan->teams_at_once);
}

// Teams fill the chip, in as few waves as their shared memory allows.
static bool deal_sequences(const demand *d, resident_plan *plan) {
    const int64_t most = 256, teams = imax(plan->teams_at_once / d->directions, 1);
    plan->sequences = (int)imin(div_up(d->batch, teams), most);
    while (plan->sequences && !fits_in_shared(d, plan)) plan->sequences--;
    if (plan->sequences == 0) return false;
    plan->teams = (int)div_up(d->batch, plan->sequences);
    plan->sequences = (int)div_up(d->batch, wave_count(d, plan) * plan->teams_at_once / d->directions);
    plan->teams = (int)div_up(d->batch, plan->sequences);
    return fits_in_shared(d, plan);
}

static double resident_cycles(const demand *d, const resident_plan *plan) {
    const int warps = plan->parts << plan->tile_bits, units = TILE_UNITS << plan->tile_bits;
    const double products =
        (plan->bundles * (is_exact(d->spec) ? 3 : 1) + 1.5 * plan->spare_bundles + 6 * plan->streamed_bundles) * 8;
    const double file = 100 + products * (warps > 4 ? 13 : 8);
    const double cells = (double)div_up((int64_t)plan->sequences * units, 2 * (int64_t)MAX_BLOCK_THREADS) *
                         (300 + 8 * plan->parts * d->sums);
    const double received = (double)plan->sequences * row_bytes(d) * (plan->scope == GRID ? 1 << plan->tile_bits : 1);
    return (double)wave_count(d, plan) *
           (scopes[plan->scope].latency + (plan->scope == CLUSTER ? 12 * plan->blocks : 0) +
            received / scopes[plan->scope].bytes_a_cycle + (double)div_up(plan->sequences, FILE_SEQUENCES) * file +
            cells);
}

// Its launches, its reading of the weights and rows, and its products.
static double general_cycles(const demand *d) {
    const double weights = (double)d->spec->gates * d->width * d->width, rows = (double)d->batch;
    const double terms_a_cycle = d->device->processors * (is_exact(d->spec) ? 100.0 : 2800.0 / d->size);
    return 10000 + d->directions * ((weights * d->size + rows * d->width * (d->backward ? 400 : 150)) / 1600 +
                                    rows * weights / terms_a_cycle);
}

static bool share_chip(const demand *d, resident_plan *plan) {
    plan->blocks = (int)div_up(d->width, TILE_UNITS << plan->tile_bits);
    if ((plan->scope == ONE_BLOCK) != (plan->blocks == 1)) return false;
    plan->teams_at_once = plan->scope != CLUSTER               ? d->device->processors / plan->blocks
                          : plan->blocks <= MAX_CLUSTER_BLOCKS ? d->device->clusters[plan->blocks]
                                                               : 0;
    share_weights(d, plan);
    return plan->teams_at_once;
}

// For weights that the chip cannot hold: as many blocks as there can be, with as many sequences each as will fit.
static bool plan_streaming(const demand *d, resident_plan *plan) {
    *plan = (resident_plan){GRID, .may_stream = true};
    while (1 << plan->tile_bits < RESIDENT_WARPS && (TILE_UNITS << plan->tile_bits) * d->device->processors < d->width)
        plan->tile_bits++;
    if (!share_chip(d, plan) || plan->bundles > MAX_BUNDLES) return false;
    const int beyond_registers = plan->spare_bundles;
    plan->spare_bundles = 0;
    if (!deal_sequences(d, plan)) return false;
    do plan->spare_bundles++;
    while (plan->spare_bundles <= beyond_registers && fits_in_shared(d, plan));
    plan->streamed_bundles = beyond_registers - --plan->spare_bundles;
    return fits_in_shared(d, plan);
}

static bool can_reside(const cuda_device *device, const layer_problem *problem) {
    const layer_spec *spec = problem->spec;
    return device->resident && spec->precision != ISOBIT_I8 && spec->cell <= LAST_RESIDENT_CELL && !spec->projected &&
           spec->units <= WIDEST && (spec->cell == ISOBIT_RNN || (spec->rules[0].usual && spec->rules[1].usual)) &&
           element_count(problem->x) && problem->batch <= INT32_MAX / MAX_CLUSTER_BLOCKS / 4;
}

bool isobit_cuda_plan_residence(const cuda_device *device, const layer_problem *problem, bool backward,
                                resident_plan *best, bool *worthwhile) {
    if (!can_reside(device, problem)) return false;
    const layer_spec *spec = problem->spec;
    const demand d = {device,
                      spec,
                      backward,
                      problem->batch,
                      direction_count(problem->direction),
                      padded(spec->units),
                      size_of(spec->precision),
                      backward ? spec->gates : 1,
                      backward ? 1 : spec->gates};
    double least = INFINITY;
    for (team_scope scope = ONE_BLOCK; scope <= GRID; scope++)
        for (int tile_bits = 0; 1 << tile_bits <= RESIDENT_WARPS; tile_bits++) {
            resident_plan plan = {scope, .tile_bits = tile_bits};
            const double cycles =
                share_chip(&d, &plan) && deal_sequences(&d, &plan) ? resident_cycles(&d, &plan) : INFINITY;
            if (cycles < least) least = cycles, *best = plan;
        }
    if (least == INFINITY && plan_streaming(&d, best)) least = resident_cycles(&d, best);
    *worthwhile = least < general_cycles(&d);
    return least < INFINITY;
}

// Teams have no more than twice the rows that they need, and a wave no more than its blocks have records for. Each team
// then fills its last file.
int64_t isobit_cuda_most_ring_bytes(const cuda_device *device, const layer_problem *problem, bool backward) {
    const layer_spec *spec = problem->spec;
    const int64_t width = padded(spec->units), row = (backward ? spec->gates : 1) * width * size_of(spec->precision);
    const int64_t least_record = (STATE_PLANES + STAGES * spec->gates) * width * (int64_t)sizeof(float);
    const int64_t sequences = problem->batch * direction_count(problem->direction);
    const int64_t teams = imin(sequences, device->processors / div_up(width, (int64_t)RESIDENT_WARPS * TILE_UNITS));
    const int64_t rows = imin(2 * sequences, (int64_t)device->processors * device->shared_bytes / least_record) +
                         teams * (FILE_SEQUENCES - 1);
    const int64_t most_padding = imin(2 * row, (int64_t)RESIDENT_WARPS * BUNDLE_SLICES(1) * SLICE_BYTES);
    return RING_PLACES * rows * (row + imax(most_padding, (int64_t)BUNDLE_SLICES(1) * SLICE_BYTES));
}
