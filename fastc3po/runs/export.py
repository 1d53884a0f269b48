"""A policy as an ONNX graph, normaliser included."""

from typing import Any

import torch
from torch import nn

from fastc3po.errors import InputError
from fastc3po.models.normaliser import LIMIT
from fastc3po.models.policy import Policy

_OPSET = 13  # old enough for every current runtime


def to_onnx(policy: Policy) -> bytes:
    try:
        from onnx import NodeProto, TensorProto, checker, helper, numpy_helper
    except ImportError:
        raise InputError("Export needs the onnx extra: pip install 'fastc3po[onnx]'") from None

    nodes: list[NodeProto] = []
    constants: list[TensorProto] = []

    def apply(
        operator: str, source: str, *operands: torch.Tensor | float, **attributes: Any
    ) -> str:
        result = f"{operator.lower()}_{len(nodes)}"
        names = [f"{result}_operand_{index}" for index in range(len(operands))]
        for name, operand in zip(names, operands, strict=True):
            array = torch.as_tensor(operand).numpy(force=True)
            constants.append(numpy_helper.from_array(array, name))
        nodes.append(helper.make_node(operator, [source, *names], [result], **attributes))
        return result

    value, normaliser = "obs", policy.normaliser
    if normaliser.power > 1:
        value = apply("Pow", value, torch.where(normaliser.raised, float(normaliser.power), 1.0))
    value = apply("Mul", apply("Sub", value, normaliser.shift), normaliser.scale)
    value = apply("Clip", value, -LIMIT, LIMIT)
    for layer in policy.actor.layers:
        if isinstance(layer, nn.Linear):
            value = apply("Gemm", value, layer.weight.T, layer.bias)
        elif isinstance(layer, nn.SiLU):  # which is no operator of ONNX's
            gate = apply("Sigmoid", value)
            value = apply("Mul", value)
            nodes[-1].input.append(gate)
        else:
            value = apply(type(layer).__name__.title(), value)
    spaces = policy.spaces
    if spaces.choices:
        apply("Add", apply("ArgMax", value, axis=1, keepdims=0), spaces.first_choice)
        action = helper.make_tensor_value_info("action", TensorProto.INT64, ["N"])
    else:
        value = apply("Add", apply("Mul", value, policy.reach), policy.centre)
        apply("Min", apply("Max", value, policy.low), policy.high)
        action = helper.make_tensor_value_info("action", TensorProto.FLOAT, ["N", len(spaces.low)])
    nodes[-1].output[0] = "action"

    graph = helper.make_graph(
        nodes,
        "policy",
        [helper.make_tensor_value_info("obs", TensorProto.FLOAT, ["N", spaces.observation_size])],
        [action],
        constants,
    )
    model = helper.make_model_gen_version(
        graph, opset_imports=[helper.make_opsetid("", _OPSET)], producer_name="fastc3po"
    )
    checker.check_model(model, full_check=True)
    return model.SerializeToString()
