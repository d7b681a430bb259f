"""Small ONNX models from text, and their comparison with onnxruntime."""

import numpy as np
import onnxruntime
from onnx import numpy_helper, parser
from tvm import relax, te

from intrinsics import call, decl_tensor_intrin
from intrinsics.models import compile_model
from intrinsics.models.trial import difference, sample_feeds


def model_of(text, opset=17, **weights):
    """A weight is an array, or the shape of a random one."""
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> {text}')
    random = np.random.default_rng(0)
    for name, weight in weights.items():
        if isinstance(weight, tuple):
            weight = random.standard_normal(weight, np.float32) / 2
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(weight), name))
    return model


def reference(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def checked(model, feeds=None, **options):
    """The compiled model, once it has matched onnxruntime."""
    compiled = compile_model(model, **options)
    feeds = feeds or sample_feeds(compiled.inputs)
    for actual, expected in zip(compiled.run(feeds), reference(model, feeds), strict=True):
        assert difference(actual, expected) < 2e-5
    return compiled


def kernels_of(compiled):
    """Each placement's operators, joined by `+`, with whether a kernel ran them."""
    return [("+".join(p.operators), bool(p.kernels)) for p in compiled.report]


def relu():
    """A user's kernel, named `relu4`."""
    x = te.placeholder((4,), name="x")
    y = te.compute((4,), lambda i: te.max(x[i], 0.0), name="relu4")
    code = """void f(const float *x, float *y) {
      for (int i = 0; i < 4; i++) y[i] = x[i] > 0 ? x[i] : 0;
    }"""
    return decl_tensor_intrin(y.op, lambda ins, outs: call("f", *ins, *outs), code=code)


def module_of(function, **shapes):
    builder = relax.BlockBuilder()
    inputs = [relax.Var(name, relax.TensorType(shape, "float32")) for name, shape in shapes.items()]
    with builder.function("main", inputs):
        with builder.dataflow():
            result = builder.emit_output(function(*inputs))
        builder.emit_func_output(result)
    return builder.get()


def calls_in(module):
    """The names of the PrimFuncs that `main` calls, in order."""
    values = (b.value for block in module["main"].body.blocks for b in block.bindings)
    calls = (v for v in values if isinstance(v, relax.Call) and v.op.name == "relax.call_tir")
    return [call.args[0].name_hint for call in calls]
