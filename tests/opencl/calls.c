// Queues, buffers and errors.
#include "../bf16/user/compare.h"
#include "fixture/bf16.h"
#include "fixture/lrn.h"
#include "fixture/recurrent.h"
#include "gpu_suites.h"
#include "opencl_device.h"

#include <isobit/linear.h>
#include <isobit/opencl.h>

static const char help[] = "usage: opencl_tests [OPTION]... [FILTER]...\n\nRuns the OpenCL back end's own tests.\n";

static void release_queue(void *queue) { insist_on_opencl(clReleaseCommandQueue(queue)); }
static void release_buffer(void *buffer) { insist_on_opencl(clReleaseMemObject(buffer)); }
static void release_context(void *context) { insist_on_opencl(clReleaseContext(context)); }

static cl_context new_cl_context(fixture *t) {
    cl_int error;
    cl_context context = clCreateContext(NULL, 1, &current_session()->device, NULL, NULL, &error);
    insist_on_opencl(error);
    add_cleanup(t, release_context, context);
    return context;
}

static cl_command_queue new_queue(fixture *t, cl_context context, cl_command_queue_properties properties) {
    cl_command_queue queue = clCreateCommandQueue(context, current_session()->device, properties, NULL);
    if (!queue) end_test(t, SKIPPED, "the device has no such queue");
    add_cleanup(t, release_queue, queue);
    return queue;
}

static cl_mem new_buffer(fixture *t, cl_context context, cl_mem_flags flags, size_t bytes) {
    cl_int error;
    cl_mem buffer = clCreateBuffer(context, flags, bytes, NULL, &error);
    insist_on_opencl(error);
    add_cleanup(t, release_buffer, buffer);
    return buffer;
}

// The tests of sub-buffers count in blocks of floats, which are aligned enough for any device.
enum { BLOCK = 1024 };

static cl_mem new_blocks(fixture *t, cl_mem_flags flags, size_t count) {
    return new_buffer(t, current_session()->context, flags, count * sizeof(float[BLOCK]));
}

static cl_mem sub_buffer_of(fixture *t, cl_mem parent, cl_mem_flags flags, size_t index) {
    const cl_buffer_region region = {index * sizeof(float[BLOCK]), sizeof(float[BLOCK])};
    cl_int error;
    cl_mem block = clCreateSubBuffer(parent, flags, CL_BUFFER_CREATE_TYPE_REGION, &region, &error);
    insist_on_opencl(error);
    add_cleanup(t, release_buffer, block);
    return block;
}

static isobit_tensor floats_in(cl_mem buffer, int64_t count) { return isobit_vector(buffer, ISOBIT_F32, count); }

// Backward needs what forward wrote on another queue, and the results are read on the first.
static void moving_queues(fixture *t, int index) {
    const norm_fixture *n = set_up_training(t, index);
    CALL(t, run_norm(n));
    CALL(t, isobit_opencl_context_set_queue(t->context, new_queue(t, current_session()->context, 0)));
    CALL(t, run_norm_backward(n));
    CALL(t, isobit_opencl_context_set_queue(t->context, current_session()->queue));
    verify_norm(n);
}

static void bad_queues(fixture *t, int index) {
    (void)index;
    isobit_context *context = NULL;
    isobit_context_options options = isobit_context_defaults();
    options.target = "avx2";
    expect_error(t, isobit_opencl_context_create(NULL, NULL, &context), ISOBIT_BAD_ARGUMENT, "queue is NULL");
    expect_error(t, isobit_opencl_context_create(&options, current_session()->queue, &context), ISOBIT_UNSUPPORTED,
                 "target is \"avx2\"");
    expect_error(t, isobit_opencl_context_set_queue(t->context, new_queue(t, new_cl_context(t), 0)),
                 ISOBIT_BAD_ARGUMENT, "another device or cl_context");
    cl_command_queue unordered = new_queue(t, current_session()->context, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    expect_error(t, isobit_opencl_context_create(NULL, unordered, &context), ISOBIT_BAD_ARGUMENT, "out of order");
    EXPECT(t, !context, "a refused call made a context");
}

static void bad_buffers(fixture *t, int index) {
    norm_fixture *n = set_up_training(t, index);
    const int64_t count = n->bias->count;

    n->norm.bias = floats_in(new_buffer(t, new_cl_context(t), 0, count * sizeof(float)), count);
    expect_error(t, run_norm(n), ISOBIT_BAD_ARGUMENT, "bias is in another cl_context");
    n->norm.bias = floats_in(new_buffer(t, current_session()->context, 0, count * sizeof(float)), count);
    n->norm.bias.offset = sizeof(float);
    expect_error(t, run_norm(n), ISOBIT_BAD_ARGUMENT, "bias spans bytes 4 to");
    expect_unwritten(t, n->y);
}

static void expect_refused(fixture *t, isobit_tensor x, isobit_tensor y, const char *words) {
    expect_error(t, isobit_layer_norm(t->context, NULL, &x, &y), ISOBIT_BAD_ARGUMENT, words);
}

static void overlapping_sub_buffer(fixture *t, int index) {
    (void)index;
    cl_mem whole = new_blocks(t, 0, 2);
    isobit_tensor x = floats_in(whole, BLOCK);
    x.offset = sizeof(float);
    expect_refused(t, x, floats_in(sub_buffer_of(t, whole, 0, 1), BLOCK), "y overlaps x");
}

static void sub_buffer_bounds(fixture *t, int index) {
    (void)index;
    cl_mem middle = sub_buffer_of(t, new_blocks(t, 0, 3), 0, 1), other = new_blocks(t, 0, 2);
    expect_refused(t, floats_in(other, 2 * BLOCK), floats_in(middle, 2 * BLOCK),
                   "y spans bytes 0 to 8192 of its buffer; expected 0 to 4096");
    isobit_tensor reversed = floats_in(middle, 2);
    reversed.strides[0] = -1;
    expect_refused(t, reversed, floats_in(other, 2), "x spans bytes -4 to 4");
}

static void access_flags(fixture *t, int index) {
    const isobit_tensor any = floats_in(new_blocks(t, 0, 1), BLOCK);
    cl_mem read_only = new_blocks(t, CL_MEM_READ_ONLY, 2);
    cl_mem outputs[] = {read_only, sub_buffer_of(t, read_only, 0, 1),
                        sub_buffer_of(t, new_blocks(t, 0, 2), CL_MEM_READ_ONLY, 1)};
    for (int i = 0; i < COUNT_OF(outputs); i++)
        expect_refused(t, any, floats_in(outputs[i], BLOCK), "y is in a read-only buffer");
    expect_refused(t, floats_in(new_blocks(t, CL_MEM_WRITE_ONLY, 1), BLOCK), any, "x is in a write-only buffer");

    const norm_fixture *n = set_up_training(t, index);
    const isobit_tensor scratch = floats_in(new_blocks(t, CL_MEM_READ_ONLY, BLOCK), BLOCK * BLOCK);
    CALL(t, run_norm(n));
    CALL(t, isobit_scratch_fix(t->context, scratch.data, sizeof(float[BLOCK][BLOCK])));
    expect_error(t, run_norm_backward(n), ISOBIT_BAD_ARGUMENT, "scratch is in a read-only buffer");
}

// From a read-only sub-buffer to a write-only one, and then in place from the parent to that sub-buffer.
static void sub_buffers(fixture *t, int index) {
    (void)index;
    cl_command_queue queue = current_session()->queue;
    cl_mem whole = new_blocks(t, 0, 3);
    float values[3][BLOCK];
    const float pattern[] = {3, 7};
    insist_on_opencl(clEnqueueFillBuffer(queue, whole, pattern, sizeof pattern, 0, sizeof values, 0, NULL, NULL));
    const isobit_tensor x = floats_in(sub_buffer_of(t, whole, CL_MEM_READ_ONLY, 2), BLOCK);
    const isobit_tensor y = floats_in(sub_buffer_of(t, whole, CL_MEM_WRITE_ONLY, 1), BLOCK);
    isobit_tensor y_in_parent = floats_in(whole, BLOCK);
    y_in_parent.offset = sizeof(float[BLOCK]);
    CALL(t, isobit_layer_norm(t->context, NULL, &x, &y));
    CALL(t, isobit_layer_norm(t->context, NULL, &y_in_parent, &y));
    insist_on_opencl(clEnqueueReadBuffer(queue, whole, CL_TRUE, 0, sizeof values, values, 0, NULL, NULL));
    for (int i = 0; i < BLOCK; i++)
        EXPECT(t,
               values[0][i] == pattern[i % 2] && fabsf(values[1][i] - (i % 2 ? 1 : -1)) < 1e-4 &&
                   values[2][i] == pattern[i % 2],
               "element %d of the blocks is %g, %g and %g", i, values[0][i], values[1][i], values[2][i]);
}

// Only a buffer over the host's own memory can be less aligned than the device needs.
static void unaligned_plan_buffer(fixture *t, int index) {
    (void)index;
    static _Alignas(16) float values[1 + BLOCK];
    cl_mem buffer =
        clCreateBuffer(current_session()->context, CL_MEM_USE_HOST_PTR, sizeof(float[BLOCK]), values + 1, NULL);
    if (!buffer) end_test(t, SKIPPED, "the driver refuses such a buffer");
    add_cleanup(t, release_buffer, buffer);
    expect_unaligned_refused(t, buffer);
}

// The context must still work afterwards.
static void out_of_memory(fixture *t, int index) {
    const isobit_network_options options = isobit_network_defaults(ISOBIT_LSTM, 1 << 18, 1 << 18);
    isobit_network *network;
    expect_error(t, isobit_network_create(t->context, &options, &network), ISOBIT_OUT_OF_MEMORY, "bytes of weights");
    check_norm(set_up_training(t, index));
}

static void call_unsupported(fixture *t, const void *work) {
    (void)work;
    isobit_context *context;
    isobit_context_options options = isobit_context_defaults();
    options.target = "avx2";
    CALL(t, isobit_opencl_context_create(&options, current_session()->queue, &context));
}

// Otherwise a device that runs no kernel would pass `isobit check`.
static void unsupported_case_fails(fixture *t, int index) {
    (void)index;
    fixture inner = {t->device, 1, .random = 1};
    run_fixture(&inner, call_unsupported, NULL);
    EXPECT(t, inner.verdict == FAILED, "the verdict is %d; expected a failure", inner.verdict);
}

// Oclgrind mistakes a new buffer for a released one, so all of these are one fixture, and each gets scratch of its own.
static fixture *with_new_scratch(fixture *t) {
    enum { BYTES = 1 << 16 };
    CALL(t, isobit_scratch_fix(t->context, take_on_device(t, BYTES), BYTES));
    return t;
}

// Reaches every kernel, with so few threads that a simulator can follow them.
static void smallest_problems(fixture *t, int index) {
    (void)index;
    const norm_config norms[] = {{LAYER, ISOBIT_F32, SHAPE(3, 20), .centre = 1000},
                                 {BATCH, ISOBIT_BF16, SHAPE(2, 8, 3, 1), CHANNELS_LAST, .training = true}};
    for (int i = 0; i < COUNT_OF(norms); i++) {
        norm_config c = norms[i];
        c.weight = c.bias = c.backward = true;
        check_norm(set_up_norm(with_new_scratch(t), c));
    }
    for (int window = 3; window < 20; window += 10)
        check_lrn(set_up_lrn(with_new_scratch(t), (lrn_config){isobit_lrn_defaults(window), ISOBIT_F16, SHAPE(1, 14, 2),
                                                               .spread = 50, .backward = true}));
    check_bf16(set_up_bf16(t, (bf16_config){ISOBIT_BF16_SIN, 20, true}));
    for (isobit_cell cell = ISOBIT_LSTM; cell <= ISOBIT_GRU; cell++) {
        network_config c = {isobit_network_defaults(cell, 2, 3), 2, 2, .bias = true, .initial = true, .ragged = true,
                            .backward = cell == ISOBIT_LSTM};
        c.options.direction = ISOBIT_REVERSE;
        c.options.precision = c.backward ? ISOBIT_F32 : ISOBIT_I8;
        check_network(set_up_network(with_new_scratch(t), c));
    }
}

static void release_program(void *program) { insist_on_opencl(clReleaseProgram(program)); }
static void release_kernel(void *kernel) { insist_on_opencl(clReleaseKernel(kernel)); }

static void users_kernel(fixture *t, int index) {
    (void)index;
    cl_int error;
    const char *source = "#include \"device.cl\"\n";
    cl_program program = clCreateProgramWithSource(current_session()->context, 1, &source, NULL, &error);
    insist_on_opencl(error);
    add_cleanup(t, release_program, program);
    insist_on_opencl(clBuildProgram(program, 0, NULL, USER_INCLUDES, NULL, NULL));
    cl_kernel kernel = clCreateKernel(program, "apply_all", &error);
    insist_on_opencl(error);
    add_cleanup(t, release_kernel, kernel);

    const size_t threads = USER_THREADS, bytes = threads * sizeof(isobit_bf16[USER_RESULTS]);
    cl_command_queue queue = current_session()->queue;
    cl_mem buffer = new_buffer(t, current_session()->context, CL_MEM_WRITE_ONLY, bytes);
    isobit_bf16 *results = take_memory(t, 1, bytes);
    insist_on_opencl(clSetKernelArg(kernel, 0, sizeof(cl_mem), (const void *)&buffer));
    insist_on_opencl(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &threads, NULL, 0, NULL, NULL));
    insist_on_opencl(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, bytes, results, 0, NULL, NULL));
    EXPECT(t, has_librarys_bits(results), "the inline functions differ from the library's");
}

static const test_case opencl_cases[] = {
    {"inline bf16 functions in a user's kernel", users_kernel, 1, false},
    {"queue changed between calls", moving_queues, 1, false},
    {"sub-buffers", sub_buffers, 1, false},
    {"error: queues and targets", bad_queues, 1, false},
    {"error: buffers", bad_buffers, 1, false},
    {"error: a sub-buffer overlaps its parent", overlapping_sub_buffer, 1, false},
    {"error: the bounds of a sub-buffer", sub_buffer_bounds, 1, false},
    {"error: read-only and write-only buffers", access_flags, 1, false},
    {"error: a plan's buffer is not aligned", unaligned_plan_buffer, 1, false},
    {"error: out of memory", out_of_memory, 1, false},
    {"error: an unsupported case fails", unsupported_case_fails, 1, false},
    {"smallest problems", smallest_problems, 1, false},
    {0},
};

int main(int count, char **arguments) {
    const request given = parse_request(count, arguments, "drLh", help);
    return run_suites(
        &given, &opencl_driver,
        (const test_case *[]){gpu_norm_cases, gpu_linear_cases, gpu_call_cases, gpu_plan_cases, opencl_cases, NULL});
}
