"""Traces each reader apart, and joins them with If nodes, so that a reader which no row needs is never run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import onnx
import torch
from onnx import TensorProto, compose, helper, numpy_helper
from torch import Tensor, nn

from ..model.cascade import Tally
from ..model.modeling_fewprompt import FewPromptModel
from ..model.task_spec import PATIENCE
from .tracing import Store, trace

FIELDS = (*Tally._fields, "logits", "novelty")


class _Stage(nn.Module):
    """One reader's step. Its last inputs are the tally so far, unless it is the first."""

    def __init__(self, model: FewPromptModel, step: int, names: Sequence[str]) -> None:
        super().__init__()
        self.model, self.step, self.names = model, step, names

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        model, given, earlier = self.model, dict(zip(self.names, inputs, strict=False)), inputs[len(self.names) :]
        cascade = replace(model.cascade(output_novelty=True), patience=given.pop("patience"))
        batch = model.batch_of(**given)
        if model.config.parsed_template.count("image"):  # The exporter drops this from a stage that does not use it.
            batch = model.with_image_features(batch)
        tally, _ = cascade.advance(self.step, batch, Tally(*earlier) if earlier else None)
        return (*tally, *cascade.conclude(tally))


def staged_graph(model: FewPromptModel, sample: Mapping[str, Tensor], store: Store) -> onnx.ModelProto:
    """`patience` is an input with a default, that of the model's effort."""
    default = torch.tensor([PATIENCE[model.config.effort]])
    inputs = {**sample, "patience": default}
    if "image_mask" in inputs:
        inputs["image_mask"] = torch.ones_like(inputs["image_mask"])
    stages, earlier = [], dict[str, Tensor]()
    for step, reader in enumerate(model.readers):
        stage, outputs = _Stage(model, step, list(inputs)), [f"{reader}.{field}" for field in FIELDS]
        stages.append(trace(stage, inputs | earlier, outputs, store))
        with torch.no_grad():
            scores, is_open, excess, *_ = stage(*inputs.values(), *earlier.values())
        # Every other row is open, or the trace would take a branch for all rows or for none.
        tally = scores, torch.arange(len(is_open)) % 2 == 0, excess
        earlier = dict(zip([f"{name}.after" for name in outputs], tally, strict=False))
    return _joined(stages, list(model.readers), inputs, ["logits", *["novelty"] * model.config.spec.marks_unlike_rows])


def _joined(
    stages: Sequence[onnx.ModelProto], readers: Sequence[str], inputs: Mapping[str, Tensor], outputs: Sequence[str]
) -> onnx.ModelProto:
    declared = {given.name: given for stage in stages for given in stage.graph.input}
    whole, state = stages[0], list[str]()
    for reader, stage in zip(readers, stages, strict=True):
        graph = stage.graph
        compose.add_prefix_graph(graph, reader, rename_inputs=False, rename_outputs=False, inplace=True)
        del graph.input[:], graph.value_info[:]  # A branch reads the names of the graph around it.
        after = [f"{reader}.{field}.after" for field in FIELDS]
        if state:
            whole.graph.node.extend(_if_any_is_open(graph, state, after))
        else:
            whole.graph.node.extend(_renaming([output.name for output in graph.output], after))
        state = after
    whole.graph.node.extend(_renaming([state[FIELDS.index(name)] for name in outputs], outputs))
    del whole.graph.output[:]
    whole.graph.output.extend(helper.make_tensor_value_info(n, TensorProto.FLOAT, ["batch", None]) for n in outputs)
    whole.graph.input.extend(declared[name] for name in inputs if name in declared)
    if "patience" in declared:
        whole.graph.initializer.append(numpy_helper.from_array(inputs["patience"].numpy(), "patience"))
    return whole


def _renaming(old: Sequence[str], new: Sequence[str]) -> list[onnx.NodeProto]:
    return [helper.make_node("Identity", [before], [after]) for before, after in zip(old, new, strict=True)]


def _if_any_is_open(graph: onnx.GraphProto, before: Sequence[str], after: Sequence[str]) -> list[onnx.NodeProto]:
    kept = [f"{name}.kept" for name in before]
    types = [
        helper.make_tensor_value_info(n, own.type.tensor_type.elem_type, None)
        for n, own in zip(kept, graph.output, strict=True)
    ]
    unchanged = helper.make_graph(_renaming(before, kept), f"{after[0]}.skipped", [], types)
    is_open = before[FIELDS.index("is_open")]
    return [
        helper.make_node("Cast", [is_open], [f"{is_open}.number"], to=TensorProto.FLOAT),
        helper.make_node("ReduceMax", [f"{is_open}.number"], [f"{is_open}.most"], keepdims=0),
        helper.make_node("Cast", [f"{is_open}.most"], [f"{is_open}.any"], to=TensorProto.BOOL),
        helper.make_node("If", [f"{is_open}.any"], after, then_branch=graph, else_branch=unchanged),
    ]
