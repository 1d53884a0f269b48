"""A policy as an ONNX graph, normaliser included."""

import torch
from torch import nn

from fastc3po.errors import InputError
from fastc3po.normaliser import LIMIT
from fastc3po.policy import Policy

_OPSET = 13  # old enough for every current runtime


def to_onnx(policy: Policy) -> bytes:
    try:
        from onnx import NodeProto, TensorProto, checker, helper, numpy_helper
    except ImportError:
        raise InputError("Export needs the onnx extra: pip install 'fastc3po[onnx]'") from None

    nodes: list[NodeProto] = []
    constants: list[TensorProto] = []

    def apply(operator: str, source: str, *operands: torch.Tensor | float) -> str:
        result = f"{operator.lower()}_{len(nodes)}"
        names = [f"{result}_operand_{index}" for index in range(len(operands))]
        for name, operand in zip(names, operands, strict=True):
            array = torch.as_tensor(operand, dtype=torch.float32).numpy(force=True)
            constants.append(numpy_helper.from_array(array, name))
        nodes.append(helper.make_node(operator, [source, *names], [result]))
        return result

    value = apply("Sub", "obs", policy.normaliser.shift)
    value = apply("Mul", value, policy.normaliser.scale)
    value = apply("Clip", value, -LIMIT, LIMIT)
    for layer in policy.actor.mean:
        if isinstance(layer, nn.Linear):
            value = apply("Gemm", value, layer.weight.T, layer.bias)
        else:
            value = apply(type(layer).__name__, value)
    apply("Clip", value, -1.0, 1.0)
    nodes[-1].output[0] = "action"

    graph = helper.make_graph(
        nodes,
        "policy",
        [helper.make_tensor_value_info("obs", TensorProto.FLOAT, ["N", policy.observation_size])],
        [helper.make_tensor_value_info("action", TensorProto.FLOAT, ["N", policy.action_size])],
        constants,
    )
    model = helper.make_model_gen_version(
        graph, opset_imports=[helper.make_opsetid("", _OPSET)], producer_name="fastc3po"
    )
    checker.check_model(model, full_check=True)
    return model.SerializeToString()
