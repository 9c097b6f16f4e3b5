// The public calls on a model.
#include "core/check.h"
#include "core/os.h"
#include "onnx/weights.h"
#include "ops/weights.h"

#include <stdio.h>
#include <stdlib.h>

// What people pass by mistake.
static void refuse_other_formats(parser *p, message file) {
    static const struct {
        int offset;
        const char *magic, *what;
    } formats[] = {
        {0, "version https://git-lfs", "a Git LFS pointer. Fetch the model itself with `git lfs pull`"},
        {0, "PK\3\4", "a zip archive, such as a PyTorch or Keras checkpoint"},
        {0, "\x1F\x8B", "compressed with gzip"},
        {0, "\x80\2", "a Python pickle"},
        {0, "\x80\3", "a Python pickle"},
        {0, "\x80\4", "a Python pickle"},
        {0, "\x80\5", "a Python pickle"},
        {0, "\x89HDF", "an HDF5 file"},
        {0, "GGUF", "a GGUF model"},
        {0, "<", "HTML or XML, such as the page of a failed download"},
        {0, "{", "JSON"},
        {4, "TFL3", "a TensorFlow Lite model"},
        {4, "ORTM", "in ONNX Runtime's own format"},
        {8, "{\"", "a safetensors file, which has weights but no graph"},
    };
    CHECK(p, bytes_in(file) > 0, "the file is empty");
    // The key of ModelProto.ir_version, which every writer puts first. A safetensors file's length may start the same.
    if (*file.at == 8 && (bytes_in(file) < 10 || memcmp(file.at + 4, "\0\0\0\0{\"", 6) != 0)) return;
    for (int i = 0; i < COUNT_OF(formats); i++) {
        const int64_t length = (int64_t)strlen(formats[i].magic);
        CHECK(p,
              bytes_in(file) < formats[i].offset + length ||
                  memcmp(file.at + formats[i].offset, formats[i].magic, (size_t)length) != 0,
              "the file is not an ONNX model: it is %s", formats[i].what);
    }
    REFUSE(p, "the file is not an ONNX model");
}

typedef struct load_job {
    parser p;
    message file;
} load_job;

static void load(void *work) {
    load_job *job = work;
    parser *p = &job->p;
    p->model->store = NEW(&p->model->memory, constant_store, 1);
    p->model->store->hash_key = (uintptr_t)p->model ^ (uint64_t)isobit_os_nanoseconds() * 0x9E3779B97F4A7C15U;
    if (p->path) {
        int64_t size;
        refuse_on_error(p->on_failure, isobit_os_file_size(p->path, &size));
        const char *path = memcpy(NEW(&p->model->memory, char, strlen(p->path) + 1), p->path, strlen(p->path));
        p->file = isobit_take_snapshot(p, path, (range){0, size});
        const uint8_t *bytes = (uint8_t *)data_of(p->file->copy);
        job->file = (message){bytes, bytes + size, NULL};
    }
    job->file.on_failure = p->on_failure;
    refuse_other_formats(p, job->file);
    isobit_parse_model(p, job->file);
    isobit_release_snapshots(p->model, true);
    if (!p->model->options.allow_unsupported) refuse_on_error(p->on_failure, isobit_check_supported(p->model));
}

static isobit_status create_model(const char *path, message file, const isobit_model_options *given,
                                  isobit_model **model) {
    REQUIRE(model, "model is NULL; expected somewhere to put the new model");
    isobit_model_options options = isobit_model_defaults();
    TRY(isobit_read_options("options", given, &options));
    TRY(isobit_check_precision(options.precision));
    TRY(isobit_check_count("max_bytes", options.max_bytes, 1, MAX_SIZE / 4));
    TRY(isobit_check_count("max_operations", options.max_operations, 1, MAX_SIZE / 4));
    isobit_model *made = malloc(sizeof *made);
    if (!made) return FAIL(ISOBIT_OUT_OF_MEMORY, "out of memory for a model");

    failure on_failure = {.op_type = NULL};
    const pool empty = {&on_failure, .limit = options.max_bytes};
    *made = (isobit_model){empty, .options = options};
    load_job job = {{&on_failure, made, path, .memory = empty}, file};
    const isobit_status status = isobit_catch_refusal(&on_failure, load, &job);
    isobit_pool_release(&job.p.memory);
    made->memory.on_failure = NULL;
    if (status == ISOBIT_OK) {
        *model = made;
    } else {
        isobit_model_destroy(made);
    }
    return status;
}

isobit_status isobit_model_load(const char *path, const isobit_model_options *options, isobit_model **model) {
    REQUIRE(path, "path is NULL; expected that of an ONNX file");
    return create_model(path, (message){0}, options, model);
}

isobit_status isobit_model_load_bytes(const void *bytes, size_t size, const isobit_model_options *options,
                                      isobit_model **model) {
    REQUIRE(bytes, "bytes is NULL; expected those of an ONNX file");
    return create_model(NULL, (message){bytes, (const uint8_t *)bytes + size, NULL}, options, model);
}

void isobit_model_destroy(isobit_model *model) {
    if (!model) return;
    isobit_release_snapshots(model, false);
    isobit_pool_release(&model->memory);
    free(model);
}

const isobit_port *isobit_model_input(const isobit_model *model, int index) {
    return model && index >= 0 && index < model->main->inputs.count ? &model->inputs[index] : NULL;
}

const isobit_port *isobit_model_output(const isobit_model *model, int index) {
    return model && index >= 0 && index < model->main->outputs.count ? &model->outputs[index] : NULL;
}

const char *isobit_model_unsupported(const isobit_model *model, int index) {
    return model && index >= 0 && index < model->unsupported_count ? model->unsupported[index] : NULL;
}

isobit_status isobit_check_supported(const isobit_model *model) {
    char list[1536];
    size_t used = 0;
    for (int i = 0; i < model->unsupported_count && used < sizeof list; i++)
        used += (size_t)snprintf(list + used, sizeof list - used, "%s%s", i ? "; " : "", model->unsupported[i]);
    return used ? FAIL(ISOBIT_UNSUPPORTED, "the model uses what Isobit does not support: %s", list) : ISOBIT_OK;
}
