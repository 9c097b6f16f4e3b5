// Times the OpenCL back end against the CUDA one, on a GPU that has both. CUDA's calls are replayed as a graph, and
// OpenCL's are queued ahead. Both go through more tensors than the L2 cache holds.
#include "bench/timing.h"
#include "command.h"
#include "fixture/number.h"
#include "opencl_device.h"

#include <cuda_runtime_api.h>
#include <isobit/cuda.h>
#include <isobit/opencl.h>
#include <stdio.h>
#include <stdlib.h>

static const char help[] = "usage: opencl_versus_cuda [OPTION]... [FILTER]...\n\n"
                           "Times norms, LRN and f32 recurrent layers on an OpenCL device and on cuda:0.\n";

enum { ROTATED_BYTES = 256 << 20, MAX_SETS = 64, PATTERN = 1 << 16, COMPARED = 4096 };
enum { BALLAST_BYTES = 1 << 30, BALLAST_COPIES = 16, ROUNDS = 5 };

typedef enum kind { LAYER, RMS, GROUP, BATCH, LRN, LSTM, GRU } kind;

typedef struct gpu_case {
    const char *name;
    kind kind;
    int64_t shape[4];
    bool channels_last;
} gpu_case;

static const gpu_case cases[] = {
    {"norm layer 16384x768", LAYER, {16384, 768}, false},
    {"norm layer 16384x4096", LAYER, {16384, 4096}, false},
    {"norm layer 262144x96", LAYER, {262144, 96}, false},
    {"norm layer 2048x65536", LAYER, {2048, 65536}, false},
    {"norm rms 16384x4096", RMS, {16384, 4096}, false},
    {"norm rms 524288x128", RMS, {524288, 128}, false},
    {"norm group+silu 2x320x64x64 nchw", GROUP, {2, 320, 64, 64}, false},
    {"norm group+silu 2x320x64x64 nhwc", GROUP, {2, 320, 64, 64}, true},
    {"norm group+silu 1x128x512x512 nchw", GROUP, {1, 128, 512, 512}, false},
    {"norm group+silu 1x128x512x512 nhwc", GROUP, {1, 128, 512, 512}, true},
    {"norm batch+relu 128x256x56x56 nchw", BATCH, {128, 256, 56, 56}, false},
    {"norm batch+relu 128x256x56x56 nhwc", BATCH, {128, 256, 56, 56}, true},
    {"norm lrn 128x96x55x55 nchw", LRN, {128, 96, 55, 55}, false},
    {"recurrent lstm H128 B1 T512", LSTM, {512, 1, 128}, false},
    {"recurrent lstm H256 B1 T512", LSTM, {512, 1, 256}, false},
    {"recurrent lstm H256 B32 T512", LSTM, {512, 32, 256}, false},
    {"recurrent gru H256 B32 T512", GRU, {512, 32, 256}, false},
};

// One case on one device.
typedef struct side {
    fixture *fixture;
    const gpu_case *of;
    bool backward;
    int sets;
    isobit_tensor x[MAX_SETS], y[MAX_SETS], dy[MAX_SETS], dx[MAX_SETS];
    isobit_norm norm;
    isobit_norm_gradients gradients;
    isobit_network *network;
} side;

static size_t bytes_of(const isobit_tensor *dense) {
    size_t bytes = (size_t)isobit_type_size(dense->type);
    for (int axis = 0; axis < dense->rank; axis++) bytes *= (size_t)dense->shape[axis];
    return bytes;
}

// One random pattern, over and over, since drawing them all would take longer than everything else.
static isobit_tensor draw_like(fixture *t, isobit_tensor model, double spread) {
    const size_t size = (size_t)isobit_type_size(model.type), bytes = bytes_of(&model);
    const int64_t count = imin((int64_t)(bytes / size), PATTERN);
    char *pattern = take_memory(t, count, size);
    for (int64_t i = 0; i < count; i++)
        write_number(model.type, pattern + i * size, round_to(model.type, spread * draw_signed(t)));
    char *data = model.data = take_on_device(t, bytes);
    t->device->driver->copy(data, 0, pattern, 0, count * size);
    for (size_t done = count * size; done < bytes; done *= 2)
        t->device->driver->copy(data, done, data, 0, done < bytes - done ? done : bytes - done);
    return model;
}

static void destroy_network(void *network) { isobit_network_destroy(network); }

static void set_up_network(side *s) {
    fixture *t = s->fixture;
    const int64_t units = s->of->shape[2], sums = (s->of->kind == LSTM ? 4 : 3) * units;
    const isobit_network_options options =
        isobit_network_defaults(s->of->kind == LSTM ? ISOBIT_LSTM : ISOBIT_GRU, units, units);
    isobit_weights weights = isobit_weights_defaults(ISOBIT_LAYOUT_TORCH);
    weights.input = draw_like(t, isobit_matrix(NULL, ISOBIT_F32, sums, units), 1 / sqrt((double)units));
    weights.recurrent = draw_like(t, weights.input, 1 / sqrt((double)units));
    weights.bias = draw_like(t, isobit_vector(NULL, ISOBIT_F32, sums), 0.1);
    CALL(t, isobit_network_create(t->context, &options, &s->network));
    add_cleanup(t, destroy_network, s->network);
    CALL(t, isobit_network_load(t->context, s->network, 0, 0, &weights));
}

static void set_up_norm(side *s) {
    const kind k = s->of->kind;
    const isobit_tensor parameter = isobit_vector(NULL, k == BATCH ? ISOBIT_F32 : ISOBIT_BF16, s->of->shape[1]);
    const int64_t groups = k == BATCH ? s->of->shape[1] : s->of->shape[0] * (k == GROUP ? 32 : 1);
    s->norm = isobit_norm_defaults();
    s->norm.groups = k == GROUP ? 32 : 1;
    s->norm.training = k == BATCH;
    s->norm.activation.kind = k == GROUP ? ISOBIT_SILU : k == BATCH ? ISOBIT_RELU : ISOBIT_IDENTITY;
    s->norm.weight = draw_like(s->fixture, parameter, 1);
    if (k != RMS) s->norm.bias = draw_like(s->fixture, parameter, 1);
    if (!s->backward) return;
    s->norm.statistics = draw_like(s->fixture, isobit_matrix(NULL, ISOBIT_F32, ISOBIT_STATISTICS_ROWS, groups), 1);
    s->gradients = isobit_norm_gradients_defaults();
    s->gradients.weight = draw_like(s->fixture, parameter, 1);
    if (k != RMS) s->gradients.bias = draw_like(s->fixture, parameter, 1);
}

static void set_up(side *s) {
    const int64_t *n = s->of->shape, last[] = {n[0], n[2], n[3], n[1]};
    const isobit_type type = s->of->kind >= LRN ? ISOBIT_F32 : ISOBIT_BF16;
    const isobit_tensor model = s->of->channels_last ? isobit_move_axis(isobit_dense(NULL, type, 4, last), 3, 1)
                                                     : isobit_dense(NULL, type,
                                                                    n[3]   ? 4
                                                                    : n[2] ? 3
                                                                           : 2,
                                                                    n);
    s->sets = s->of->kind >= LSTM ? 4 : (int)iclamp(ROTATED_BYTES / (int64_t)bytes_of(&model) + 1, 4, MAX_SETS);
    isobit_tensor *const lists[] = {s->x, s->y, s->dy, s->dx};
    for (int set = 0; set < s->sets; set++)
        for (int list = 0; list < (s->backward ? 4 : 2); list++) lists[list][set] = draw_like(s->fixture, model, 1);
    s->of->kind >= LSTM ? set_up_network(s) : set_up_norm(s);
}

static isobit_status run_set(side *s, int set) {
    static __typeof__(isobit_layer_norm) *const forward[] = {isobit_layer_norm, isobit_rms_norm, isobit_group_norm,
                                                             isobit_batch_norm};
    static __typeof__(isobit_layer_norm_backward) *const backward[] = {
        isobit_layer_norm_backward, isobit_rms_norm_backward, isobit_group_norm_backward, isobit_batch_norm_backward};
    isobit_context *context = s->fixture->context;
    const isobit_lrn_options lrn = isobit_lrn_defaults(5);
    const isobit_tensor *x = &s->x[set], *y = &s->y[set];
    const kind k = s->of->kind;
    TRY(k >= LSTM  ? isobit_network_run(context, s->network, NULL, x, y)
        : k == LRN ? isobit_lrn(context, &lrn, x, y)
                   : forward[k](context, &s->norm, x, y));
    if (!s->backward) return ISOBIT_OK;
    s->gradients.y = s->dy[set], s->gradients.x = s->dx[set];
    return k == LRN ? isobit_lrn_backward(context, &lrn, x, &s->dy[set], &s->dx[set])
                    : backward[k](context, &s->norm, x, &s->gradients);
}

static void run_sets(void *work) {
    side *s = work;
    for (int set = 0; set < s->sets; set++) CALL(s->fixture, run_set(s, set));
}

static void replay(void *graph) { (void)cudaGraphLaunch(graph, cudaStreamPerThread); }

static void destroy_graph(void *graph) { (void)cudaGraphExecDestroy(graph); }

static timed_call captured(side *s) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CALL(s->fixture, isobit_cuda_context_set_stream(s->fixture->context, cudaStreamPerThread));
    (void)cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal);
    run_sets(s);
    EXPECT(s->fixture,
           !cudaStreamEndCapture(cudaStreamPerThread, &graph) && !cudaGraphInstantiate(&executable, graph, 0),
           "the capture failed");
    (void)cudaGraphDestroy(graph);
    add_cleanup(s->fixture, destroy_graph, executable);
    return (timed_call){replay, executable, 0, 0};
}

static void release_queue(void *queue) { (void)clReleaseCommandQueue(queue); }

static double seconds_at(cl_event marker) {
    cl_ulong nanoseconds;
    insist_on_opencl(clWaitForEvents(1, &marker));
    insist_on_opencl(clGetEventProfilingInfo(marker, CL_PROFILING_COMMAND_END, sizeof nanoseconds, &nanoseconds, NULL));
    (void)clReleaseEvent(marker);
    return (double)nanoseconds * 1e-9;
}

// Copies keep the device busy while the calls are queued, so that the host's time counts no more than in a replay.
static double time_behind_copies(side *s) {
    const opencl_session *session = current_session();
    cl_command_queue queue = clCreateCommandQueue(session->context, session->device, CL_QUEUE_PROFILING_ENABLE, NULL);
    cl_mem ballast = clCreateBuffer(session->context, CL_MEM_READ_WRITE, 2 * (size_t)BALLAST_BYTES, NULL, NULL);
    CALL(s->fixture, isobit_opencl_context_set_queue(s->fixture->context, queue));
    add_cleanup(s->fixture, release_queue, queue);
    double times[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        cl_event start, end;
        for (int left = BALLAST_COPIES; left--;)
            insist_on_opencl(clEnqueueCopyBuffer(queue, ballast, ballast, 0, BALLAST_BYTES, BALLAST_BYTES, 0, NULL,
                                                 left ? NULL : &start));
        run_sets(s);
        insist_on_opencl(clEnqueueCopyBuffer(queue, ballast, ballast, 0, BALLAST_BYTES, 4, 0, NULL, &end));
        times[round] = seconds_at(end) - seconds_at(start);
    }
    (void)clReleaseMemObject(ballast);
    return median_of(times, ROUNDS);
}

typedef struct outcome {
    const gpu_case *of;
    bool backward;
    double microseconds, with_host, last_values[COMPARED];
} outcome;

static void measure(fixture *t, const void *work) {
    outcome *found = (outcome *)work;
    side s = {t, found->of, .backward = found->backward};
    set_up(&s);
    run_sets(&s);
    timed_call timed = t->device->driver == &cuda_driver ? captured(&s) : (timed_call){run_sets, &s, 0, 0};
    time_calls(t->device, &timed, 1);
    const double scale = 1e6 / s.sets / (double)(s.network ? s.of->shape[0] : 1);
    found->with_host = timed.seconds * scale;
    found->microseconds = timed.run == replay ? found->with_host : time_behind_copies(&s) * scale;

    const isobit_tensor *result = s.backward ? s.dx : s.y;
    const size_t size = (size_t)isobit_type_size(result->type);
    char *fetched = take_memory(t, COMPARED, size);
    t->device->driver->copy(fetched, 0, result->data, bytes_of(result) - COMPARED * size, COMPARED * size);
    for (int i = 0; i < COMPARED; i++) found->last_values[i] = read_number(result->type, fetched + i * size);
}

static void compare(const device on[2], const gpu_case *of, bool backward, bool json) {
    outcome found[2] = {{of, .backward = backward}, {of, .backward = backward}};
    for (int i = 0; i < 2; i++) {
        fixture t = {&on[i], 1, .random = 1, .timed = true};
        run_fixture(&t, measure, &found[i]);
        if (t.verdict != PASSED) quit("%s on %s: %s", of->name, on[i].name, t.message);
    }
    double difference = 0, norm = 0;
    for (int i = 0; i < COMPARED; i++) {
        difference = hypot(difference, found[0].last_values[i] - found[1].last_values[i]);
        norm = hypot(norm, found[1].last_values[i]);
    }
    if (!(difference < (of->kind >= LRN ? 1e-5 : 4e-3) * norm))
        quit("%s differs by %.1e in relative norm", of->name, difference / norm);
    const double ratio = found[0].microseconds / found[1].microseconds;
    printf(json ? "{\"suite\": \"opencl\", \"name\": \"%s\", \"us\": %.2f, \"cuda\": %.2f, \"ratio\": %.3f, "
                  "\"with_host\": %.2f, \"group\": \"%s\"}\n"
                : "%-40s %9.2f %9.2f %7.2f %16.2f  %s\n",
           of->name, found[0].microseconds, found[1].microseconds, ratio, found[0].with_host,
           of->kind >= LSTM ? "step"
           : backward       ? "forward+backward"
                            : "forward");
    (void)fflush(stdout);
}

int main(int count, char **arguments) {
    const request given = parse_request(count, arguments, "djh", help);
    const device on[] = {device_named(given.device ? given.device : "opencl:0"), device_named("cuda:0")};
    if (!given.json) printf("%-40s %9s %9s %7s %16s\n", "microseconds", "OpenCL", "CUDA", "ratio", "OpenCL and host");
    for (int backward = 0; backward < 2; backward++)
        for (const gpu_case *of = cases; of < cases + COUNT_OF(cases); of++)
            if (is_selected(&given, of->name) && !(backward && of->kind >= LSTM)) compare(on, of, backward, given.json);
    return EXIT_SUCCESS;
}
