"""Recurrent layers, which stay loops."""

import functools
from typing import Any

from ..onnx_graph import Graph, Value, require
from .table import translates


def _recurrent(
    operator: str,
    gates: tuple[int, ...],
    activation: str | None,
    g: Graph,
    x: Value,
    hx: Any,
    params: list[Value],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> Any:
    """`gates` lists PyTorch's gates in ONNX's order."""
    require(not (train and dropout), "it is random in training mode; call eval() before exporting")
    directions, each = 1 + bidirectional, 4 if has_biases else 2
    require(len(params) == num_layers * directions * each, "proj_size is not supported")
    states = hx if isinstance(hx, list) else [hx]
    hidden = states[0].shape[-1]
    attributes: dict[str, Any] = {"hidden_size": hidden}
    attributes["direction"] = "bidirectional" if bidirectional else "forward"
    if activation:
        attributes["activations"] = [activation] * directions
    if operator == "GRU":
        attributes["linear_before_reset"] = 1

    def stacked(layer: int, role: int) -> Any:
        def reordered(weights: Value) -> Any:
            parts = [g.Slice(weights, [n * hidden], [(n + 1) * hidden], [0]) for n in gates]
            return g.Unsqueeze(g.Concat(*parts, axis=0), [0])

        own = params[layer * directions * each + role :: each][:directions]
        return g.Concat(*map(reordered, own), axis=0)

    sequence = g.permute(x, [1, 0, 2]) if batch_first else x
    finals = []
    for layer in range(num_layers):
        biases = g.Concat(stacked(layer, 2), stacked(layer, 3), axis=1) if has_biases else None
        starts = [g.Slice(s, [layer * directions], [(layer + 1) * directions], [0]) for s in states]
        operands = [sequence, stacked(layer, 0), stacked(layer, 1), biases, None, *starts]
        steps, *final = g.add(
            operator, *operands, dtype=[x.dtype] * (1 + len(states)), **attributes
        )
        sequence = g.Reshape(g.permute(steps, [0, 2, 1, 3]), [0, 0, directions * hidden])
        finals.append(final)
    sequence = g.permute(sequence, [1, 0, 2]) if batch_first else sequence
    return sequence, *(g.Concat(*layers, axis=0) for layers in zip(*finals, strict=True))


translates("lstm.input")(functools.partial(_recurrent, "LSTM", (0, 3, 1, 2), None))
translates("gru.input")(functools.partial(_recurrent, "GRU", (1, 0, 2), None))
translates("rnn_tanh.input")(functools.partial(_recurrent, "RNN", (0,), "Tanh"))
translates("rnn_relu.input")(functools.partial(_recurrent, "RNN", (0,), "Relu"))
