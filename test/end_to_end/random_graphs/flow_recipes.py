"""If, Loop and Scan for random graphs.

A body is grown by the same recipes as the graph around it, so it may hold more control flow, read
any outer value and leave results unused. Its parameters stand for those of the first iteration.
"""

import numpy as np
from onnx import helper

from node_evaluation import Trial, require

_DEEPEST = 3
_LONGEST_SCAN = 11


def branch(r, x):
    _require_room(r, x)
    condition = _condition(r)
    models = [x, *(_any_float(r) for _ in range(r.between(0, 2)))]
    is_ragged = r.opset >= 11 and x.rank > 0 and r.between(0, 5) == 0
    sides = {}
    for side in ("then_branch", "else_branch"):
        with r.body() as close:
            made = _grow(r, [x])
            results = [_shaped_like(r, model, made) for model in models]
            if is_ragged:
                results.append(r.node("Concat", *[results[0]] * (len(sides) + 1), axis=0))
            sides[side] = close(results)
    results = r.private_node("If", condition, outputs=len(models) + is_ragged, **sides)
    _offer(r, results, len(models))


def loop(r, x):
    _require_room(r, x)
    trips, is_known = _trip_count(r, x)
    initial = [x, *(r.pick([x, _any_float(r)]) for _ in range(r.between(0, 2)))]
    runs = len(x.trials)
    step = r.define("step", [Trial.of(np.int64(0))] * runs)
    goes_on = r.define("goes_on", [Trial.of(True)] * runs)
    carried = [r.define("carried", v.trials, is_rounded=v.is_rounded) for v in initial]
    may_stop = r.between(0, 2) == 0
    with r.body(step, goes_on, *carried) as close:
        if r.between(0, 2) == 0:
            made = _grow(r, [*carried, r.node("Add", carried[0], _cast(r, step, x.dtype))])
        else:
            made = _grow(r, carried[::-1])
        # A carried value may also pass through, or take the place of another.
        following = [_shaped_like(r, v, r.pick([made, made, carried])) for v in carried]
        rows = [r.pick(made) for _ in range(r.between(0, 2) * is_known)]
        body = close([_condition(r) if may_stop else goes_on, *following, *rows])
    start = True if may_stop else r.pick([True, None])
    results = r.private_node(
        "Loop", trips, start, *initial, outputs=len(body.output) - 1, body=body
    )
    _offer(r, results, len(initial) if may_stop else len(results))


def scan(r, x):
    _require_room(r, x)
    axis = r.pick([a for a in range(x.rank) if max(s[a] for s in x.shapes) <= _LONGEST_SCAN])
    first = r.private_node("Gather", x, 0, axis=axis)[0]
    initial = [r.pick([first, first, _any_float(r)]) for _ in range(r.between(0, 2))]
    *states, element = (
        r.define("carried", v.trials, is_rounded=v.is_rounded) for v in (*initial, first)
    )
    with r.body(*states, element) as close:
        mixed = [r.node("Sub", element, s) for s in states if _is_like(s, element)]
        made = _grow(r, [*states, element, *mixed])
        row = r.pick(made)
        body = close([*(_shaped_like(r, state, made) for state in states), row])
    r.node(
        "Scan",
        *initial,
        x,
        outputs=len(states) + 1,
        body=body,
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=[r.between(0, 1)],
        scan_output_axes=[r.between(0, row.rank)],
        scan_output_directions=[r.between(0, 1)],
    )


RECIPES = [branch, loop, loop, scan]


def _require_room(r, x):
    require(r.depth < _DEEPEST and x.dtype.kind == "f")


def _offer(r, results, usable):
    """The data decides the sizes of the results after the first `usable`, so they combine with
    nothing, and can only be outputs."""
    r.values += results[:usable]
    r.results += results


def _grow(r, starts):
    """Fills a body, and returns what it has to choose its results from."""
    count = len(r.values)
    r.values += starts
    r.grow(r.between(0, 2))
    if r.depth < _DEEPEST and r.between(0, 2 * r.depth - 1) == 0:
        r.grow(1, RECIPES)
    return r.values[count:]


def _any_float(r):
    return r.pick([v for v in r.values if v.dtype.kind == "f"][-4:])


def _is_like(x, y):
    return (x.dtype, x.shapes) == (y.dtype, y.shapes)


def _cast(r, x, dtype):
    if x.dtype == dtype:
        return x
    return r.private_node("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))[0]


def _shaped_like(r, model, candidates):
    """A value with the type and shape of `model` that depends on one of the last `candidates`."""
    y = r.pick(candidates[-3:])
    if _is_like(y, model):
        return y
    largest = r.private_node("ReduceMax", _cast(r, y, model.dtype), keepdims=0)[0]
    return r.private_node("Add", model, largest)[0]


def _condition(r):
    if r.between(0, 3) == 0:
        return r.input((), np.bool_)
    peak = r.private_node("ReduceMax", _any_float(r), keepdims=0)[0]
    # Between the least and the largest over the runs, so that the runs go both ways.
    threshold = np.array(np.median(peak.arrays) + r.pick([-0.01, 0.01]), peak.dtype)
    return r.private_node(r.pick(["Greater", "Less"]), peak, threshold)[0]


def _trip_count(r, x):
    """The count, and whether it is known before a run."""
    kind = r.between(0, 3)
    if kind == 0:
        return r.input((), np.int64), False
    if kind == 1 and None in x.shape:
        axis = x.shape.index(None)
        require(max(shape[axis] for shape in x.shapes) <= _LONGEST_SCAN)
        return r.private_node("Gather", r.private_node("Shape", x)[0], axis)[0], True
    return r.pick([0, 1, 2, 2, 3, 3, 4]), True
