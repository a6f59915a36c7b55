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


class Stage(nn.Module):
    """One reader's step. Its last inputs are what the step before it `carries`, which are also its first outputs."""

    carries: tuple[str, ...] = Tally._fields

    def __init__(self, model: FewPromptModel, step: int, names: Sequence[str]) -> None:
        super().__init__()
        self.model, self.step, self.names = model, step, names

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        model, given, earlier = self.model, dict(zip(self.names, inputs, strict=False)), inputs[len(self.names) :]
        cascade = replace(model.cascade(output_novelty=True), patience=given.pop("patience"))
        batch = model.batch_of(**given)
        if model.config.parsed_template.count("image"):  # The exporter drops this from a stage that does not use it.
            batch = model.with_image_features(batch)
        with model.own_precision():
            tally, _ = cascade.advance(self.step, batch, Tally(*earlier) if earlier else None)
        return (*tally, *cascade.conclude(tally))

    @classmethod
    def results(cls, model: FewPromptModel) -> list[str]:
        """Which outputs of the last step are the graph's."""
        return ["logits", *["novelty"] * model.config.spec.marks_unlike_rows]

    @classmethod
    def outputs(cls) -> list[str]:
        return [*cls.carries, "logits", "novelty"]


def staged_graph(
    model: FewPromptModel, sample: Mapping[str, Tensor], store: Store, kind: type[Stage] = Stage
) -> onnx.ModelProto:
    """`patience` is an input with a default, that of the model's effort."""
    default = torch.tensor([PATIENCE[model.config.effort]])
    inputs = {**sample, "patience": default}
    if "image_mask" in inputs:
        inputs["image_mask"] = torch.ones_like(inputs["image_mask"])
    stages, earlier = {}, dict[str, Tensor]()
    for step, reader in enumerate(model.readers):
        stage = kind(model, step, list(inputs))
        stages[reader] = trace(stage, inputs | earlier, [f"{reader}.{field}" for field in kind.outputs()], store)
        with torch.no_grad():
            carried = dict(zip(kind.carries, stage(*inputs.values(), *earlier.values()), strict=False))
        # Every other row is open, or the trace would take a branch for all rows or for none.
        carried["is_open"] = torch.arange(len(carried["is_open"])) % 2 == 0
        earlier = {f"{reader}.{field}.after": values for field, values in carried.items()}
    return _joined(stages, kind.outputs(), inputs, kind.results(model))


def _joined(
    stages: Mapping[str, onnx.ModelProto], fields: Sequence[str], inputs: Mapping[str, Tensor], outputs: Sequence[str]
) -> onnx.ModelProto:
    declared = {given.name: given for stage in stages.values() for given in stage.graph.input}
    whole, state = next(iter(stages.values())), list[str]()
    for reader, stage in stages.items():
        graph = stage.graph
        compose.add_prefix_graph(graph, reader, rename_inputs=False, rename_outputs=False, inplace=True)
        del graph.input[:], graph.value_info[:]  # A branch reads the names of the graph around it.
        after = [f"{reader}.{field}.after" for field in fields]
        if state:
            whole.graph.node.extend(_if_any(state[fields.index("is_open")], graph, state, after))
        else:
            whole.graph.node.extend(_renaming([output.name for output in graph.output], after))
        state = after
    whole.graph.node.extend(_renaming([state[fields.index(name)] for name in outputs], outputs))
    del whole.graph.output[:]
    whole.graph.output.extend(helper.make_tensor_value_info(n, TensorProto.FLOAT, ["batch", None]) for n in outputs)
    whole.graph.input.extend(declared[name] for name in inputs if name in declared)
    if "patience" in declared:
        whole.graph.initializer.append(numpy_helper.from_array(inputs["patience"].numpy(), "patience"))
    return whole


def _renaming(old: Sequence[str], new: Sequence[str]) -> list[onnx.NodeProto]:
    return [helper.make_node("Identity", [before], [after]) for before, after in zip(old, new, strict=True)]


def _if_any(is_open: str, graph: onnx.GraphProto, before: Sequence[str], after: Sequence[str]) -> list[onnx.NodeProto]:
    kept = [f"{name}.kept" for name in before]
    types = [
        helper.make_tensor_value_info(n, own.type.tensor_type.elem_type, None)
        for n, own in zip(kept, graph.output, strict=True)
    ]
    unchanged = helper.make_graph(_renaming(before, kept), f"{after[0]}.skipped", [], types)
    return [
        helper.make_node("Cast", [is_open], [f"{is_open}.number"], to=TensorProto.FLOAT),
        helper.make_node("ReduceMax", [f"{is_open}.number"], [f"{is_open}.most"], keepdims=0),
        helper.make_node("Cast", [f"{is_open}.most"], [f"{is_open}.any"], to=TensorProto.BOOL),
        helper.make_node("If", [f"{is_open}.any"], after, then_branch=graph, else_branch=unchanged),
    ]
