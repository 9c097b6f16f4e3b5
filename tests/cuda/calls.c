// Streams, graphs and errors.
#include "suites.h"

#include <isobit/cuda.h>

static void destroy_stream(void *stream) { (void)cudaStreamDestroy(stream); }
static void destroy_graph(void *graph) { (void)cudaGraphDestroy(graph); }
static void destroy_executable(void *executable) { (void)cudaGraphExecDestroy(executable); }

// Capture fails if a call synchronises, and work on any other stream would be done before the graph is launched.
void run_as_graph_on(fixture *t, cudaStream_t stream, void (*calls)(const void *work), const void *work,
                     array *result) {
    cudaGraph_t graph;
    expect_success(t, cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    calls(work);
    expect_success(t, cudaStreamEndCapture(stream, &graph));
    add_cleanup(t, destroy_graph, graph);
    expect_unwritten(t, result);

    cudaGraphExec_t executable;
    expect_success(t, cudaGraphInstantiate(&executable, graph, 0));
    add_cleanup(t, destroy_executable, executable);
    expect_success(t, cudaGraphLaunch(executable, stream));
}

void run_as_graph(fixture *t, void (*calls)(const void *work), const void *work, array *result) {
    cudaStream_t stream;
    expect_success(t, cudaStreamCreate(&stream));
    add_cleanup(t, destroy_stream, stream);
    CALL(t, isobit_cuda_context_set_stream(t->context, stream));
    run_as_graph_on(t, stream, calls, work, result);
}

static void captured(fixture *t, int index) {
    const norm_fixture *n = set_up_training(t, index);
    run_as_graph(t, train, n, n->y);
    verify_norm(n);
}

static void plans_captured(fixture *t, int index) {
    const norm_fixture *n = set_up_training(t, index);
    run_as_graph(t, run_plans, plan_norm_training(n), n->y);
    verify_norm(n);
}

static void unaligned_plan_buffer(fixture *t, int index) {
    (void)index;
    expect_unaligned_refused(t, take_on_device(t, sizeof(float[1 + 1024])) + sizeof(float));
}

static void host_pointer(fixture *t, int index) {
    norm_fixture *n = set_up_training(t, index);
    n->norm.bias.data = n->bias->host;
    expect_error(t, run_norm(n), ISOBIT_BAD_ARGUMENT, "bias is in host memory");
    expect_unwritten(t, n->y);
}

// A few elements, seen as a tensor whose strides need dense copies of 550 GB. The context must still work afterwards.
static void out_of_memory(fixture *t, int index) {
    const norm_fixture *n = set_up_training(t, index);
    const isobit_tensor uneven = {n->x->view.data, 0, ISOBIT_BF16, 4, {1 << 18, 2, 1 << 8, 1 << 10}, {0, 2, 0, 1}};
    isobit_norm_gradients gradients = isobit_norm_gradients_defaults();
    gradients.y = uneven;
    expect_error(t, isobit_layer_norm_backward(t->context, NULL, &uneven, &gradients), ISOBIT_OUT_OF_MEMORY,
                 "out of GPU memory");
    train(n);
    verify_norm(n);
}

const test_case cuda_call_cases[] = {
    {"call norm captured in a graph", captured, TRAINING_RECIPES, false},
    {"plan of a norm captured in a graph", plans_captured, TRAINING_RECIPES, false},
    {"error: a plan's buffer is not aligned", unaligned_plan_buffer, 1, false},
    {"error: a host pointer", host_pointer, 1, false},
    {"error: out of memory", out_of_memory, 1, false},
    {0},
};
