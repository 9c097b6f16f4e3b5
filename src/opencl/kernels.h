// Each kernel's text, and how it is built and called.
#pragma once

#include "gpu/jobs/kernel.h"
#include "opencl/device.h"

typedef struct kernel_source {
    const char *name, *text;
} kernel_source;

const kernel_source *isobit_opencl_source(gpu_kernel kernel);

typedef struct build_options {
    char text[256];
} build_options;

build_options isobit_opencl_options(const opencl_device *device, gpu_kernel kernel, variant v);
