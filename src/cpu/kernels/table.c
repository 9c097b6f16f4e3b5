#include "cpu/kernels/table.h"
#include "cpu/kernels/cell.h"
#include "cpu/kernels/gemm.h"
#include "cpu/kernels/lrn.h"
#include "cpu/kernels/map.h"
#include "cpu/kernels/norm.h"
#include "cpu/kernels/quantise.h"
#include "cpu/kernels/reduce.h"
#include "cpu/kernels/small_layer.h"
#include "cpu/kernels/statistics.h"
#include "cpu/kernels/winograd.h"
#include "cpu/simd/vec.h"

extern const element_kernels FOR_TARGET(element);
extern const bf16_kernels FOR_TARGET(bf16);
extern const quantise_kernels FOR_TARGET(quantise);
extern const norm_kernels FOR_TARGET(norm);
extern const pipeline_kernels FOR_TARGET(pipeline);
extern const statistics_kernels FOR_TARGET(statistics);
extern const lrn_kernels FOR_TARGET(lrn);
extern const matrix_kernels FOR_TARGET(matrix);
extern const gemm_kernels FOR_TARGET(gemm);
extern const int8_kernels FOR_VARIANT(int8);
extern const cell_kernels FOR_TARGET(cell);
extern const small_layer_kernels FOR_TARGET(small_layer);
extern const map_kernels FOR_TARGET(map);
extern const reduce_kernels FOR_TARGET(reductions);
extern const winograd_kernels FOR_TARGET(winograd);

const cpu_kernels FOR_VARIANT(kernels) = {
    LANES,
    &FOR_TARGET(element),
    &FOR_TARGET(bf16),
    &FOR_TARGET(quantise),
    &FOR_TARGET(norm),
    &FOR_TARGET(pipeline),
    &FOR_TARGET(statistics),
    &FOR_TARGET(lrn),
    &FOR_TARGET(matrix),
    &FOR_TARGET(gemm),
    &FOR_VARIANT(int8),
    &FOR_TARGET(cell),
    &FOR_TARGET(small_layer),
    &FOR_TARGET(map),
    &FOR_TARGET(reductions),
    &FOR_TARGET(winograd),
};
