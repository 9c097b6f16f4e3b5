// NumPy arrays and PyTorch tensors, seen as isobit_tensors.
#ifndef ISOBIT_BINDING_ARRAY_H
#define ISOBIT_BINDING_ARRAY_H

#include "binding.h"

// A device is this, or the index of a CUDA device.
enum { CPU = -1 };

// The types, by the names that NumPy and PyTorch agree on. Kernels take those up to bool, which they write as u8.
constexpr const char *DTYPE_NAMES[] = {nullptr, "float32", "bfloat16", "float16", "int8",
                                       "uint8", "bool",    "int32",    "int64"};

struct Array {
    nb::object object;
    isobit_tensor view;
    isobit_type type; // The view's, or ISOBIT_BOOL.
    int device;
    bool from_torch, read_only;
};

// Never copies: what the library cannot read where it lies is refused.
Array view_array(const char *name, nb::handle object);

// For an ONNX model. Anything that NumPy takes as an array will do, and is copied if it is not row-major. Python's own
// numbers become the `expected` type, if they are of its kind.
Array row_major_array(const char *name, nb::handle object, isobit_type expected);

// Uninitialised, with the type, shape and strides of `layout`.
Array new_numpy_array(const isobit_tensor &layout);

// An uninitialised array of the kind and device of `like`, with the type, shape and strides of `layout`. PyTorch
// makes one twice as fast from one that has that very layout.
Array new_array(const Array &like, const isobit_tensor &layout);

// Strides that put this shape, of the same rank as `like`, densely in its memory order.
isobit_tensor in_order_of(const isobit_tensor &like, isobit_type type, const int64_t *shape);

// The same for the type and shape of `like`, but for the length of its last axis.
isobit_tensor rows_like(const isobit_tensor &like, int64_t width);

// An uninitialised array that differs from `like` only in its type.
Array new_array_like(const Array &like, isobit_type type);

// Helpers of the two kinds of array.
void check_rank(const char *name, int rank);
[[noreturn]] void refuse_dtype(const char *name, nb::handle array);

#endif
