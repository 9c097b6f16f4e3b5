// Tensors: strided views of memory that the caller owns.
#ifndef ISOBIT_TENSOR_H
#define ISOBIT_TENSOR_H

#include <isobit/constants.h>
#include <isobit/status.h>
#include <stddef.h>
#include <stdint.h>

typedef struct isobit_tensor {
    void *data;     // A pointer into the memory of the context's device, or on OpenCL a cl_mem.
    int64_t offset; // Bytes from `data` to the element whose indices are all zero.
    isobit_type type;
    int rank;
    int64_t shape[ISOBIT_MAX_RANK];
    int64_t strides[ISOBIT_MAX_RANK]; // In elements. Negative is fine, and so is zero on an input.
} isobit_tensor;

// The bytes in one element, or 0 for a value that is no element type.
static inline int isobit_type_size(isobit_type type) {
    switch (type) {
    case ISOBIT_I64: return 8;
    case ISOBIT_F32:
    case ISOBIT_I32: return 4;
    case ISOBIT_BF16:
    case ISOBIT_F16: return 2;
    case ISOBIT_I8:
    case ISOBIT_U8:
    case ISOBIT_BOOL: return 1;
    default: return 0;
    }
}

// "f32", "bf16" and so on.
ISOBIT_API const char *isobit_type_name(isobit_type type);

// A dense row-major view. The constructors never fail: the call that receives a bad view reports it.
ISOBIT_API isobit_tensor isobit_dense(const void *data, isobit_type type, int rank, const int64_t *shape);
ISOBIT_API isobit_tensor isobit_vector(const void *data, isobit_type type, int64_t length);
ISOBIT_API isobit_tensor isobit_matrix(const void *data, isobit_type type, int64_t rows, int64_t columns);

// The same memory with axis `from` moved to position `to`. Moving axis 3 to 1 presents NHWC data as NCHW, and moving
// axis 1 to 0 presents a batch-major sequence as time-major.
ISOBIT_API isobit_tensor isobit_move_axis(isobit_tensor tensor, int from, int to);

// The part whose indices along `axis` are the `count` from `first` on.
ISOBIT_API isobit_tensor isobit_slice(isobit_tensor tensor, int axis, int64_t first, int64_t count);

// The part at one index of `axis`, without that axis.
ISOBIT_API isobit_tensor isobit_select(isobit_tensor tensor, int axis, int64_t index);

// The same elements in row-major order, with another shape. Nothing is copied, so axes that it joins must be evenly
// spaced.
ISOBIT_API isobit_tensor isobit_reshape(isobit_tensor tensor, int rank, const int64_t *shape);

// Memory in oneDNN's nCw8c, nChw16c and the like, for norms and LRN. `shape` is [batch, channels, space…], and the view
// is [batch, ⌈channels / block⌉, space…, block]. `blocked_channels` points to that member of the call's options, which
// this sets. Without it the call would take the view for a plain tensor.
ISOBIT_API isobit_tensor isobit_blocked(const void *data, isobit_type type, int rank, const int64_t *shape, int block,
                                        int64_t *blocked_channels);

#endif
