#include "ops/weights.h"
#include "core/memory.h"

#include <math.h>

isobit_status isobit_packed_size(const isobit_context *context, const operation *pack, const void *spec,
                                 int64_t *bytes) {
    const routine *packer;
    TRY(isobit_find_routine(context, pack, &packer));
    *bytes = packer->packed_size(context, spec);
    return ISOBIT_OK;
}

packed_weights isobit_unallocated_weights(const isobit_context *context, int64_t bytes) {
    return (packed_weights){context->backend, context->device, context->name, context->allocator, bytes, NULL};
}

isobit_status isobit_report_weights_size(const packed_weights *weights, size_t *bytes) {
    return isobit_report_size("weights", with_slack(weights->bytes), bytes);
}

isobit_status isobit_allocate_weights(packed_weights *weights) {
    if (weights->bytes == 0) return ISOBIT_OK;
    return isobit_allocate(&weights->allocator, "weights", with_slack(weights->bytes), &weights->memory);
}

void isobit_release_weights(const packed_weights *weights) {
    if (weights->memory) weights->allocator.release(weights->allocator.user, weights->memory);
}

isobit_status isobit_check_device(const isobit_context *context, const packed_weights *weights) {
    REQUIRE(weights->backend == context->backend && weights->device == context->device,
            "context runs on %s; expected the %s that the weights were packed for", context->name,
            weights->device_name);
    return ISOBIT_OK;
}

isobit_status isobit_check_precision(isobit_type precision) {
    if (precision >= ISOBIT_F32 && precision <= ISOBIT_I8) return ISOBIT_OK;
    return FAIL(ISOBIT_BAD_TYPE, "precision is %s; expected f32, bf16, f16 or int8", isobit_type_name(precision));
}

isobit_status isobit_check_static_scale(isobit_type precision, float scale, float shift) {
    if (scale == 0) {
        REQUIRE(shift == 0 || isnan(shift), "static_shift is set; expected it only with a static_scale");
        return ISOBIT_OK;
    }
    REQUIRE(scale > 0 && isfinite(scale) && !isinf(shift),
            "static_scale is %g and static_shift is %g; expected finite numbers, the scale 0 or more", (double)scale,
            (double)shift);
    REQUIRE(precision == ISOBIT_I8, "static_scale is set; expected it only for int8");
    REQUIRE(!isnan(shift),
            "static_scale is set without static_shift; expected the integer that stands for 0, such as 128");
    return ISOBIT_OK;
}

isobit_status isobit_check_values_type(const char *name, const isobit_tensor *tensor, bool has_static_scale) {
    return has_static_scale && is_quantised(tensor->type) ? ISOBIT_OK : isobit_check_floating(name, tensor);
}

// 65,536 products of 255 · 128 still fit in 32 bits.
int64_t isobit_max_features(isobit_type precision) { return precision == ISOBIT_I8 ? 65536 : 1 << 24; }

isobit_status isobit_check_matrix(const char *name, const isobit_tensor *weights, const char *scale_name,
                                  const isobit_tensor *scale, int64_t outputs, isobit_type precision) {
    const bool integers = precision == ISOBIT_I8 && weights->type == ISOBIT_I8;
    if (!integers) TRY(isobit_check_floating(name, weights));
    REQUIRE(!integers || is_given(scale), "%s is missing; expected it, as %s is int8", scale_name, name);
    if (!is_given(scale)) return ISOBIT_OK;
    REQUIRE(precision == ISOBIT_I8 && is_given(weights), "%s is given; expected it only beside %s, at int8 precision",
            scale_name, name);
    TRY(isobit_check_type(scale_name, scale, ISOBIT_F32, ISOBIT_F32));
    return element_count(scale) == 1 ? ISOBIT_OK : CHECK_SHAPE(scale_name, scale, outputs);
}

isobit_tensor isobit_scales_of(const isobit_tensor *scale, range part) {
    if (!is_given(scale) || element_count(scale) != 1) return slice_of(scale, 0, part);
    return (isobit_tensor){scale->data, scale->offset, scale->type, 1, {part.count}, {0}};
}

void isobit_add_value_checks(value_checks *checks, const char *name, const char *scale_name,
                             const scaled_matrix *matrices, int count) {
    for (const scaled_matrix *matrix = matrices; matrix < matrices + count; matrix++) {
        const isobit_type given = matrix->weights.type;
        const bool scaled = is_given(&matrix->scale);
        const bool may_overflow = isobit_type_size(checks->precision) == 2 && given != checks->precision &&
                                  (given == ISOBIT_F32 || given == ISOBIT_BF16);
        if (!scaled && !may_overflow) continue;
        checks->names[checks->count] = scaled ? scale_name : name;
        checks->tensors[checks->count++] = scaled ? &matrix->scale : &matrix->weights;
    }
}

isobit_status isobit_private_refuse_value(const value_checks *checks, int index, double value) {
    const char *name = checks->names[index];
    if (checks->precision == ISOBIT_I8)
        return FAIL(ISOBIT_BAD_ARGUMENT, "%s has the value %g; expected finite scales above 0", name, value);
    return FAIL(ISOBIT_BAD_ARGUMENT,
                "%s has the value %g, which overflows %s; expected smaller weights or f32 precision", name, value,
                isobit_type_name(checks->precision));
}
