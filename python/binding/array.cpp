#include "array.h"
#include "pytorch.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <algorithm>
#include <numpy/arrayobject.h>

static PyArray_Descr *numpy_types[ISOBIT_I64 + 1];

void check_rank(const char *name, int rank) {
    if (rank > ISOBIT_MAX_RANK)
        fail(PyExc_ValueError, "%s has rank %d; expected at most %d", name, rank, ISOBIT_MAX_RANK);
}

void refuse_dtype(const char *name, nb::handle array) {
    const nb::object dtype = array.attr("dtype");
    fail(PyExc_TypeError, "%s is %S; expected float32, bfloat16 or float16", name, dtype.ptr());
}

static isobit_type numpy_type(const char *name, PyArrayObject *array, isobit_type last) {
    if (PyArray_ISBYTESWAPPED(array))
        fail(PyExc_TypeError, "%s is byte-swapped (%S); expected this machine's byte order", name,
             PyArray_DESCR(array));
    const int number = PyArray_TYPE(array) == NPY_LONGLONG ? NPY_INT64 : PyArray_TYPE(array);
    for (int type = ISOBIT_F32; type <= last; type++)
        if (number == numpy_types[type]->type_num) return isobit_type(type);
    if (last == ISOBIT_BOOL) refuse_dtype(name, (PyObject *)array);
    return ISOBIT_ABSENT;
}

static Array view_numpy(const char *name, nb::handle object, isobit_type last = ISOBIT_BOOL) {
    auto *array = (PyArrayObject *)object.ptr();
    if (!PyArray_CheckExact(array) && nb::hasattr(object, "mask"))
        fail(PyExc_TypeError, "%s is a masked array; expected a plain one, such as its .filled()", name);
    check_rank(name, PyArray_NDIM(array));

    const isobit_type type = numpy_type(name, array, last);
    isobit_tensor view = {PyArray_DATA(array), 0, type, PyArray_NDIM(array), {}, {}};
    const int64_t size = PyArray_ITEMSIZE(array);
    for (int axis = 0; axis < view.rank; axis++) {
        const int64_t pitch = PyArray_STRIDE(array, axis);
        view.shape[axis] = PyArray_DIM(array, axis);
        view.strides[axis] = pitch / size;
        if (pitch % size && view.shape[axis] > 1)
            fail(PyExc_ValueError, "%s has a stride of %lld bytes; expected a whole number of elements", name,
                 (long long)pitch);
    }
    return {nb::borrow(object), view, type, CPU, false, !PyArray_ISWRITEABLE(array)};
}

static nb::object new_numpy(const isobit_tensor &layout) {
    PyArray_Descr *type = numpy_types[layout.type];
    npy_intp shape[ISOBIT_MAX_RANK], pitches[ISOBIT_MAX_RANK];
    for (int axis = 0; axis < layout.rank; axis++) {
        shape[axis] = npy_intp(layout.shape[axis]);
        pitches[axis] = npy_intp(uint64_t(layout.strides[axis]) * PyDataType_ELSIZE(type));
    }
    Py_INCREF((PyObject *)type);
    return owned(PyArray_NewFromDescr(&PyArray_Type, type, layout.rank, shape, pitches, nullptr, 0, nullptr));
}

Array new_numpy_array(const isobit_tensor &layout) { return view_numpy("the result", new_numpy(layout), ISOBIT_I64); }

Array row_major_array(const char *name, nb::handle object, isobit_type expected) {
    PyObject *given = object.ptr();
    nb::object array = PyArray_CheckExact(given) && PyArray_IS_C_CONTIGUOUS((PyArrayObject *)given)
                           ? nb::borrow(object)
                           : owned(PyArray_FROM_OF(given, NPY_ARRAY_C_CONTIGUOUS));
    if (expected && (PyList_Check(given) || PyTuple_Check(given) || PyArray_IsPythonNumber(given)) &&
        !PyArray_IsScalar(given, Generic) &&
        PyArray_CanCastTypeTo(PyArray_DESCR((PyArrayObject *)array.ptr()), numpy_types[expected],
                              NPY_SAME_KIND_CASTING))
        array = nb::module_::import_("numpy").attr("array")(object, nb::handle((PyObject *)numpy_types[expected]));
    Array viewed = view_numpy(name, array, ISOBIT_I64);
    if (!viewed.type)
        fail(PyExc_TypeError, "the input \"%s\" is %S; expected %s", name, PyArray_DESCR((PyArrayObject *)array.ptr()),
             DTYPE_NAMES[expected ? expected : ISOBIT_F32]);
    return viewed;
}

static Array view_either(const char *name, nb::handle object) {
    if (PyArray_Check(object.ptr())) return view_numpy(name, object);
    if (pytorch::is_tensor(object)) return pytorch::view(name, object);
    fail(PyExc_TypeError, "%s is of type %s; expected a NumPy array or a PyTorch tensor", name,
         nb::inst_name(object).c_str());
}

Array view_array(const char *name, nb::handle object) {
    Array array = view_either(name, object);
    if (array.type == ISOBIT_BOOL) array.view.type = ISOBIT_U8;
    if (array.from_torch) pytorch::check_plain(name, object);
    return array;
}

Array new_array(const Array &like, const isobit_tensor &layout) {
    Array array = view_either("the result", like.from_torch ? pytorch::create(like, layout) : new_numpy(layout));
    if (array.type == ISOBIT_BOOL) array.view.type = ISOBIT_U8;
    return array;
}

isobit_tensor in_order_of(const isobit_tensor &like, isobit_type type, const int64_t *shape) {
    // A broadcast axis, or one of a single element, says nothing about the order, and stays where it is.
    const auto pitch = [&](int axis) { return like.shape[axis] > 1 ? std::abs(like.strides[axis]) : 0; };
    int order[ISOBIT_MAX_RANK];
    for (int place = 0; place < like.rank; place++) {
        order[place] = place;
        for (int earlier = 0; earlier < place && pitch(place); earlier++)
            if (pitch(order[earlier]) && pitch(order[earlier]) < pitch(order[place]))
                std::swap(order[earlier], order[place]);
    }

    isobit_tensor layout = {nullptr, 0, type, like.rank, {}, {}};
    uint64_t stride = 1; // If this overflows, so does the size, which the allocation refuses.
    for (int place = like.rank - 1; place >= 0; place--) {
        layout.shape[order[place]] = shape[order[place]];
        layout.strides[order[place]] = int64_t(stride);
        stride *= uint64_t(std::max<int64_t>(shape[order[place]], 1));
    }
    return layout;
}

Array new_array_like(const Array &like, isobit_type type) {
    return new_array(like, in_order_of(like.view, type, like.view.shape));
}

isobit_tensor rows_like(const isobit_tensor &like, int64_t width) {
    isobit_tensor rows = like;
    rows.shape[rows.rank - 1] = width;
    return in_order_of(like, rows.type, rows.shape);
}

void bind_arrays(nb::module_ &module) {
    if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
    nb::module_::import_("ml_dtypes"); // Teaches NumPy the name "bfloat16".
    const nb::object dtype = nb::module_::import_("numpy").attr("dtype");
    for (int type = ISOBIT_F32; type <= ISOBIT_I64; type++)
        numpy_types[type] = (PyArray_Descr *)dtype(DTYPE_NAMES[type]).release().ptr();

    module.def(
        "empty_like",
        [](nb::handle x) {
            const Array like = view_array("x", x);
            return new_array_like(like, like.type).object;
        },
        "x"_a.none());
}
