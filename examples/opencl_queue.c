// Normalises rows in an OpenCL buffer, on a queue that the program already has.
#define CL_TARGET_OPENCL_VERSION 120

#include <CL/cl.h>
#include <isobit/isobit.h>
#include <isobit/opencl.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 2, WIDTH = 4 };

static isobit_status normalise(cl_command_queue queue, cl_mem buffer) {
    isobit_context *context = NULL; // In a real program, keep it: it holds the compiled kernels.
    isobit_status status = isobit_opencl_context_create(NULL, queue, &context);
    const isobit_tensor x = isobit_matrix(buffer, ISOBIT_F32, ROWS, WIDTH);
    if (status == ISOBIT_OK) status = isobit_layer_norm(context, NULL, &x, &x);
    isobit_context_destroy(context);
    return status;
}

static void require(bool success, const char *message) {
    if (success) return;
    (void)fprintf(stderr, "%s\n", message);
    exit(EXIT_FAILURE);
}

static cl_device_id first_device(void) {
    cl_platform_id platforms[8] = {0};
    cl_device_id device = NULL;
    (void)clGetPlatformIDs(8, platforms, NULL);
    for (int i = 0; i < 8 && platforms[i] && !device; i++)
        (void)clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    require(device, "no OpenCL device was found");
    return device;
}

int main(void) {
    float rows[ROWS][WIDTH] = {{1, 2, 3, 4}, {10, 10, 30, 30}};
    cl_device_id device = first_device();
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof rows, rows, NULL);

    require(normalise(queue, buffer) == ISOBIT_OK, isobit_last_error());
    require(!clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof rows, rows, 0, NULL, NULL), "the read failed");
    for (int row = 0; row < ROWS; row++)
        printf("%+.3f %+.3f %+.3f %+.3f\n", rows[row][0], rows[row][1], rows[row][2], rows[row][3]);
    return clReleaseMemObject(buffer) || clReleaseCommandQueue(queue) || clReleaseContext(context);
}
