"""Which of ONNX's backend cases are within Isobit's scope. It is stated here, and does not depend on what loads.

`python tests/python/test_onnx_suite.py` writes the table of operators in docs/models.md.
"""

from onnx import TensorProto, numpy_helper

# Each operator of the standard's domain, by family.
FAMILIES = {
    "Products": "Conv ConvTranspose Einsum Gemm MatMul",
    "Recurrent": "GRU LSTM RNN",
    "Norms": """BatchNormalization GroupNormalization InstanceNormalization LayerNormalization LpNormalization LRN
        RMSNormalization""",
    "Arithmetic": """Abs Add Atan Cast CastLike Ceil Clip Cos Div Dropout Erf Exp Expm1 Floor Log Log1p Max Mean Min Mod
        Mul Neg Pow Reciprocal Round Sign Sin Sqrt Sub Sum""",
    "Comparison and logic": """And BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Equal Greater GreaterOrEqual
        IsInf IsNaN Less LessOrEqual Not Or Where Xor""",
    "Activations": """Celu Elu GeGLU Gelu HardSigmoid HardSwish LeakyRelu Mish PRelu Relu Selu Shrink Sigmoid Softplus
        Softsign SwiGLU Swish Tanh ThresholdedRelu""",
    "Reductions": """ArgMax ArgMin CumSum Hardmax LogSoftmax ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax
        ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Softmax TopK""",
    "Pooling": "AveragePool GlobalAveragePool GlobalMaxPool MaxPool",
    "Movement": """Concat DepthToSpace Expand Flatten Pad Reshape Resize ReverseSequence Slice SpaceToDepth Split
        Squeeze Tile Transpose Trilu Unsqueeze Upsample""",
    "Indexing": "Gather GatherElements GatherND Scatter ScatterElements ScatterND TensorScatter",
    "Shapes and control": "Constant ConstantOfShape Identity If Loop Range Scan Shape Size",
    "Signals": "DFT STFT",
    "Quantised": "ConvInteger DequantizeLinear DynamicQuantizeLinear MatMulInteger QuantizeLinear",
}
OPERATORS = {name for names in FAMILIES.values() for name in names.split()}
TYPES = {
    getattr(TensorProto, name) for name in ["FLOAT", "FLOAT16", "BFLOAT16", "INT8", "UINT8", "INT32", "INT64", "BOOL"]
}


def graphs_in(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def types_in(graph):
    """A sequence, a map or an optional value has the element type 0."""
    yield from (port.type.tensor_type.elem_type for port in [*graph.input, *graph.output] if port.type.ByteSize())
    yield from (tensor.data_type for tensor in graph.initializer)
    for node in graph.node:
        yield from (attribute.t.data_type for attribute in node.attribute if attribute.HasField("t"))
        yield from (attribute.i for attribute in node.attribute if attribute.name == "to")


def is_training(node, feeds):
    if node.op_type == "Dropout" and len(node.input) == 3:
        return feeds[node.input[2]] and feeds[node.input[1]] != 0
    return any(attribute.name == "training_mode" and attribute.i for attribute in node.attribute)


def is_too_old(node, opset):
    return node.op_type == "Scan" and opset < 9  # It then had a batch axis.


def is_in_scope(model, inputs=()):
    graphs = list(graphs_in(model.graph))
    nodes = [node for graph in graphs for node in graph.node]
    if any(node.domain not in ("", "ai.onnx") or node.op_type not in OPERATORS for node in nodes):
        return False
    if any(kind not in TYPES for graph in graphs for kind in types_in(graph)):
        return False
    arrays = [numpy_helper.to_array(x) if isinstance(x, TensorProto) else x for x in inputs]
    feeds = dict(zip((port.name for port in model.graph.input), arrays, strict=False))
    return not any(is_training(node, feeds) or is_too_old(node, model.opset_import[0].version) for node in nodes)
