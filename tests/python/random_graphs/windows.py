"""Convolution, pooling and resizing."""

import math

import numpy as np

from random_graphs.builder import require


def image(b, x):
    x = b.with_rank(x, 3, 4, 4, 5)
    require(0 not in x.shape[1:])
    return x


def window(b, x, dilates=True):
    """Attributes for a window that fits the padded input."""
    count = x.rank - 2
    taps = [b.pick(1, 2, 3, 3, 5) if b.chance(0.9) else min(size, 9) for size in x.shape[2:]]
    taps = [1] * count if b.chance(0.15) else taps
    auto_pad = b.pick("VALID", "SAME_UPPER", "SAME_LOWER") if b.chance(0.25) else None
    dilations = b.integers(1, 3, count) if dilates and auto_pad in (None, "VALID") and b.chance(0.3) else None
    pads = [b.integer(0, size - 1) for size in taps * 2] if not auto_pad and b.chance(0.7) else None
    for axis in range(count if auto_pad in (None, "VALID") else 0):
        room = x.shape[2 + axis] + (pads[axis] + pads[count + axis] if pads else 0)
        require((taps[axis] - 1) * (dilations[axis] if dilations else 1) < room)
    strides = b.maybe(b.integers(1, 3, count))
    if strides and auto_pad:  # ONNX Runtime makes the padding negative when a stride is longer than the window.
        strides = list(map(min, strides, taps))
    return {"kernel_shape": taps, "auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}


def grouping(b, channels):
    """The groups, and the outputs of each."""
    groups = b.pick(1, 1, channels, b.factors(channels, 2)[0])
    return groups, b.width() if groups < 4 else b.pick(1, 1, 2, 3)


def conv(b, x):
    x = image(b, x)
    options, (groups, outputs) = window(b, x), grouping(b, x.shape[1])
    shape = [x.shape[1] // groups, *options["kernel_shape"]]
    weight = b.weight(b.normal(groups * outputs, *shape, scale=math.prod(shape) ** -0.5))
    bias = b.weight(b.normal(groups * outputs)) if b.chance(0.7) else None
    options["kernel_shape"] = b.maybe(options["kernel_shape"])
    return b.node("Conv", x, weight, bias, group=groups, **options)


def wide_conv(b, x):
    """A 3×3 convolution with enough channels for Winograd's transform, perhaps in a residual block."""
    x = b.with_rank(x, 4)
    require(x.size > 0)
    channels = b.pick(16, 17, 24)
    if x.shape[1] != channels:
        x = b.node("Conv", x, b.constant(b.normal(channels, x.shape[1], 1, 1, scale=x.shape[1] ** -0.5)))
    outputs, pads = b.pick(channels, channels, 33), b.pick([1] * 4, b.integers(0, 2, 4))
    require(min(x.shape[2] + pads[0] + pads[2], x.shape[3] + pads[1] + pads[3]) >= 3)
    weight = b.weight(b.normal(outputs, channels, 3, 3, scale=(9 * channels) ** -0.5))
    y = b.node("Conv", x, weight, b.weight(b.normal(outputs)) if b.chance(0.7) else None, pads=pads)
    y = b.node("Add", y, b.partner(y)) if b.chance() else y
    return b.node("Relu", y) if b.chance() else y


def conv_transpose(b, x):
    x = image(b, x)
    require(x.size > 0)
    options, (groups, outputs) = window(b, x), grouping(b, x.shape[1])
    taps, strides = options["kernel_shape"], options["strides"] or [1] * (x.rank - 2)
    weight = b.weight(b.normal(x.shape[1], outputs, *taps, scale=(x.shape[1] / groups * math.prod(taps)) ** -0.5))
    bias = b.weight(b.normal(groups * outputs)) if b.chance(0.7) else None
    if not options["pads"] and not options["dilations"] and options["auto_pad"] != "VALID" and b.chance(0.3):
        whole = (np.array(x.shape[2:]) - 1) * strides + taps
        options["output_shape"] = np.maximum(whole - b.integers(0, 3, len(whole)), x.shape[2:]).tolist()
    elif not options["auto_pad"]:
        options["output_padding"] = b.maybe([b.integer(0, stride - 1) for stride in strides])
    return b.node("ConvTranspose", x, weight, bias, group=groups, **options)


def pool(b, x):
    x, name = image(b, x), b.pick("MaxPool", "AveragePool")
    if b.chance(0.15):
        return b.node("Global" + name, x, exact=name == "MaxPool")
    options = window(b, x, dilates=b.opset >= (10 if name == "MaxPool" else 19))
    # A dilated window may otherwise see only padding, and then has no result.
    require(all(map(int.__le__, options["dilations"] or [], x.shape[2:])))
    options["ceil_mode"] = None if options["auto_pad"] else b.maybe(1, 10)
    if name == "AveragePool":
        return b.node(name, x, count_include_pad=b.maybe(1), **options)
    if x.exact and b.chance(0.3):
        return b.move(name, x, outputs=2, storage_order=b.maybe(1), **options)[0]
    return b.move(name, x, **options)


def resize(b, x):
    x = b.with_rank(x, 2, 4, 4, 5)
    kept = 0 if x.rank == 2 else 2
    require(x.size > 0 and max(x.shape[kept:]) <= 128)  # ONNX Runtime's positions are in f32, and drift further on.
    mode = b.pick("nearest", "linear", *["cubic"] * (b.opset >= 11 and x.rank < 5))
    factors = [1, 1.5, 2, 2, 3, *[0.5, 0.75] * (b.opset >= 10)]
    scales = [1] * kept + [b.pick(*factors) if size > 1 else 2 for size in x.shape[kept:]]
    if b.opset < 11:
        return b.node("Upsample" if b.opset < 10 else "Resize", x, b.setting(scales, np.float32), mode=mode)

    rules = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    rules += ["half_pixel_symmetric"] * (b.opset >= 19) + ["tf_crop_and_resize"] * (mode == "linear")
    options = {"mode": mode, "coordinate_transformation_mode": (rule := b.pick(*rules))}
    if mode == "nearest":
        options["nearest_mode"] = b.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
        # With other scales, f32 rounding decides which way a position that is exactly half way goes.
        scales = [1] * kept + [b.pick(1, 2, 4, 0.5) if size % 2 == 0 else 2 for size in x.shape[kept:]]
        require(rule != "align_corners" or all(size % 2 == 0 and size < 8 for size in x.shape[kept:]))
    elif rule != "tf_crop_and_resize":
        options["antialias"] = b.maybe(1, 18)
    if mode == "cubic":
        options |= {"cubic_coeff_a": b.maybe(-0.5), "exclude_outside": b.maybe(1)}
    sizes = [int(size * scale) for size, scale in zip(x.shape, scales, strict=True)]
    require(sizes != list(x.shape))  # ONNX Runtime then copies, whatever the scales and the region are.
    nothing = b.constant(np.zeros(0, np.float32)) if b.opset < 13 else None
    region = nothing
    if rule == "tf_crop_and_resize":
        require(all(map(int.__ne__, sizes[kept:], x.shape[kept:])))
        starts, ends = ([b.real(*limits) for _ in x.shape[kept:]] for limits in [(-0.2, 0.4), (0.6, 1.2)])
        region = b.setting([0] * kept + starts + [1] * kept + ends, np.float32)
        options["extrapolation_value"] = b.maybe(2.0)
    elif b.opset >= 18 and b.chance():
        options["axes"], scales, sizes = list(range(kept, x.rank)), scales[kept:], sizes[kept:]
    if rule != "tf_crop_and_resize" and b.chance():
        return b.node("Resize", x, region, b.setting(scales, np.float32), **options)
    return b.node("Resize", x, region, nothing, b.setting(sizes), **options)


RULES = [conv, conv, wide_conv, conv_transpose, pool, resize]
