#include "gpu/blocked.h"
#include "gpu/copy.h"

isobit_tensor isobit_gpu_take_plain(gpu_plan *plan, const isobit_tensor *blocked, int64_t channels) {
    isobit_tensor sizes = *blocked;
    sizes.shape[1] = channels;
    isobit_tensor plain = isobit_dense(NULL, blocked->type, blocked->rank - 1, sizes.shape);
    plain.data = arena_take(&plan->scratch, element_count(&plain), isobit_type_size(plain.type));
    return plain;
}

static isobit_tensor part_of(const isobit_tensor *blocked, range blocks, range lanes) {
    const isobit_tensor some = slice_of(blocked, 1, blocks);
    return slice_of(&some, some.rank - 1, lanes);
}

// The whole blocks, and then the channels of the last.
static isobit_status copy_channels(gpu_plan *plan, const isobit_tensor *plain, const isobit_tensor *blocked,
                                   bool outward) {
    const int64_t channels = plain->shape[1], block = blocked->shape[plain->rank];
    isobit_tensor split = *plain;
    split.strides[split.rank++] = plain->strides[1];
    split.strides[1] *= block;
    split.shape[1] = blocked->shape[1];
    split.shape[plain->rank] = block;
    const range blocks[] = {{0, channels / block}, {channels / block, channels % block > 0}},
                lanes[] = {{0, block}, {0, channels % block}};
    for (int i = 0; i < 2; i++) {
        const isobit_tensor own = part_of(&split, blocks[i], lanes[i]), given = part_of(blocked, blocks[i], lanes[i]);
        TRY(isobit_gpu_copy(plan, outward ? &own : &given, outward ? &given : &own));
    }
    const isobit_tensor padding = part_of(blocked, blocks[1], (range){lanes[1].count, block - lanes[1].count});
    return outward ? isobit_gpu_clear(plan, &padding) : ISOBIT_OK;
}

isobit_status isobit_gpu_unblock(gpu_plan *plan, const isobit_tensor *blocked, const isobit_tensor *plain) {
    return copy_channels(plan, plain, blocked, false);
}

isobit_status isobit_gpu_block(gpu_plan *plan, const isobit_tensor *plain, const isobit_tensor *blocked) {
    return copy_channels(plan, plain, blocked, true);
}
