#include "opencl/launch.h"
#include "opencl/kernels.h"

#include <stdlib.h>

typedef struct built_kernel {
    gpu_kernel which;
    variant v;
    cl_kernel entry; // It keeps its program.
    struct built_kernel *older;
} built_kernel;

void isobit_opencl_keep_kernels(const opencl_device *device) {
    os_lock(&device->cache->lock);
    device->cache->contexts++;
    os_unlock(&device->cache->lock);
}

void isobit_opencl_drop_kernels(const opencl_device *device) {
    kernel_cache *cache = device->cache;
    os_lock(&cache->lock);
    for (cache->contexts--; cache->contexts == 0 && cache->newest;) {
        built_kernel *dropped = cache->newest;
        cache->newest = dropped->older;
        (void)clReleaseKernel(dropped->entry);
        free(dropped);
    }
    os_unlock(&cache->lock);
}

static isobit_status report_log(const opencl_device *device, const char *name, cl_program program, cl_int error) {
    size_t bytes = 0;
    (void)clGetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    char *log = calloc(bytes + 1, 1);
    if (log) (void)clGetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
    const isobit_status status =
        FAIL(ISOBIT_DEVICE_ERROR, "OpenCL could not build the kernel %s: error %d\n%s", name, error, log ? log : "");
    free(log);
    return status;
}

static isobit_status build(const opencl_device *device, built_kernel *built) {
    const kernel_source *source = isobit_opencl_source(built->which);
    cl_int error;
    cl_program program = clCreateProgramWithSource(device->context, 1, (const char **)&source->text, NULL, &error);
    TRY(isobit_opencl_status(error, "create a program"));
    const build_options options = isobit_opencl_options(device, built->which, built->v);
    error = clBuildProgram(program, 1, &device->id, options.text, NULL, NULL);
    if (!error) built->entry = clCreateKernel(program, "entry", &error);
    const isobit_status status = error ? report_log(device, source->name, program, error) : ISOBIT_OK;
    (void)clReleaseProgram(program);
    return status;
}

// A kernel that needs many registers may allow a smaller work-group than its device does.
static isobit_status check_fit(const opencl_device *device, const built_kernel *built) {
    size_t most;
    TRY(isobit_opencl_status(
        clGetKernelWorkGroupInfo(built->entry, device->id, CL_KERNEL_WORK_GROUP_SIZE, sizeof most, &most, NULL),
        "describe a kernel"));
    if (most >= (size_t)device->gpu.threads) return ISOBIT_OK;
    return FAIL(ISOBIT_UNSUPPORTED, "%s runs the kernel %s in work-groups of %zu; expected %d. Choose a smaller target",
                device->name, isobit_opencl_source(built->which)->name, most, device->gpu.threads);
}

static bool is_built_for(const built_kernel *built, gpu_kernel which, variant v) {
    return built->which == which && built->v.type == v.type && built->v.vectorised == v.vectorised &&
           built->v.columns == v.columns && built->v.plain == v.plain && built->v.activation == v.activation &&
           built->v.form == v.form;
}

// The caller holds the cache's lock.
static isobit_status find_or_build(const opencl_device *device, gpu_kernel which, variant v, cl_kernel *entry) {
    built_kernel *built = device->cache->newest;
    while (built && !is_built_for(built, which, v)) built = built->older;
    if (!built) {
        if (!(built = malloc(sizeof *built))) return FAIL(ISOBIT_OUT_OF_MEMORY, "out of memory for a kernel");
        *built = (built_kernel){which, v, NULL, device->cache->newest};
        isobit_status status = build(device, built);
        if (status == ISOBIT_OK) status = check_fit(device, built);
        if (status != ISOBIT_OK) {
            if (built->entry) (void)clReleaseKernel(built->entry);
            free(built);
            return status;
        }
        device->cache->newest = built;
    }
    *entry = built->entry;
    return ISOBIT_OK;
}

isobit_status isobit_opencl_find_kernel(const isobit_context *context, gpu_kernel kernel, variant v,
                                        const void **handle) {
    const opencl_device *device = device_of(context);
    cl_kernel entry = NULL;
    os_lock(&device->cache->lock);
    const isobit_status status = find_or_build(device, kernel, v, &entry);
    os_unlock(&device->cache->lock);
    *handle = entry;
    return status;
}

// The arguments are those of KERNEL in prelude.h. The caller holds the cache's lock.
static cl_int launch_kernel(cl_command_queue queue, const replay *r) {
    cl_kernel entry = (cl_kernel)r->launch.kernel;
    cl_int error = clSetKernelArg(entry, 0, (size_t)r->launch.type->bytes, &r->job);
    for (int i = 0; i < r->launch.type->pointer_count && !error; i++)
        error = clSetKernelArg(entry, 1 + i, sizeof(cl_mem), &r->buffers[i]);
    const size_t threads = (size_t)r->launch.shape.threads, all_threads = (size_t)r->launch.shape.blocks * threads;
    return error ? error : clEnqueueNDRangeKernel(queue, entry, 1, NULL, &all_threads, &threads, 0, NULL, NULL);
}

isobit_status isobit_opencl_enqueue(const isobit_context *context, replay *launches) {
    kernel_cache *cache = device_of(context)->cache;
    cl_int error = CL_SUCCESS;
    while (!error && isobit_gpu_next_launch(launches)) {
        os_lock(&cache->lock);
        error = launch_kernel(context->queue, launches);
        os_unlock(&cache->lock);
    }
    return isobit_opencl_status(error, "launch a kernel");
}
