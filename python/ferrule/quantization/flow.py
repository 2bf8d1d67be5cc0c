"""The steps of a quantisation, for a model of any format."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import Error
from ..host.environment import log
from ..precision import overrides
from ..precision.defaults import Defaults, Policy
from ..precision.graph import NEVER_INTEGER, STATIC, WEIGHTED, Op, Plan, Precision, Role
from .calibration import Sample
from .clips import calibrate
from .layers import layers_of
from .network import Network
from .observations import Observations
from .recipes import Recipes
from .repair import repaired
from .report import LayerLoss, Report, override_flag
from .search import search
from .trials import Progress, Trials
from .unlike_ranges import separated

_LAYERS_SHOWN = 5
_MORE_SAMPLES = (
    "values beyond the ranges of the other samples are clipped, so give more samples, or let "
    "--max-loss 0.05 (max_loss= in Python) find the layers that need more room"
)


@dataclass(frozen=True)
class Request:
    policy: Policy
    overrides: Mapping[Any, str]
    clips_outliers: bool
    max_loss: float | None
    progress: Progress
    wants_layers: bool
    """Whether to find the layers that lose most even if the loss is small."""


def quantize_network(
    network: Network, items: Iterable[list[Sample]], request: Request
) -> tuple[Any, Report]:
    graph, policy, progress = network.graph, request.policy, request.progress
    given = overrides.parse(request.overrides)
    overrides.check_names(request.overrides, network.scopes)
    if policy.is_integer_only and (keys := [x for x in given if given[x] not in STATIC]):
        raise Error(
            f"override '{keys[0]}': {given[keys[0]]} needs floats, but integers are required"
        )
    if policy.is_integer_only:
        _warn_of_floats(graph.ops)
    defaults = Defaults(graph, policy)

    progress("Calibrating")
    candidates = _candidates(defaults.plan, overrides.applied(defaults.plan, defaults, given))
    seen = Observations(network, candidates, request.clips_outliers)
    clips = calibrate(network, items, seen, _tensors_to_watch(candidates))
    base = separated(network, _without_unusable_ranges(defaults, seen), seen)
    recipes, layers = (
        Recipes(network, seen, defaults, policy, defaults.settled(base)),
        layers_of(network, defaults.settled(base), seen),
    )
    trials = Trials(network, recipes, clips, layers, base)
    by_structure, base = base, repaired(base, layers, defaults, trials, progress)
    asked = overrides.applied(base, defaults, given)

    def overrides_for(changes: dict[Op, Precision]) -> overrides.Overrides:
        # A clamp follows the layer that it ends.
        wanted = {op: x for op, x in (asked | changes).items() if not graph.clamped_layer(op)}
        return overrides.leading_to(wanted, base, defaults, given)

    def plan_with(changes: dict[Op, Precision]) -> Plan:
        return defaults.settled(overrides.applied(base, defaults, overrides_for(changes)))

    plan, judging = plan_with({}), clips.judging
    layers = layers_of(network, plan, seen)
    chosen = None
    if request.max_loss is None:
        progress("Measuring the loss")
        losses = trials.losses(plan, judging)
    else:
        free = [layer for layer in layers if not overrides.overridden(layer.main, given)]
        changes, losses = search(trials, free, policy, request.max_loss, plan_with, progress)
        plan = plan_with(changes)
        chosen = {key: str(x) for key, x in overrides_for(changes).items() if given.get(key) != x}
        layers = layers_of(network, plan, seen)

    reported = trials.on_every_sample(plan, losses)
    is_large = request.max_loss is None and any(output.is_large for output in reported)
    is_clipped = is_large and not any(output.is_large for output in trials.unclipped(plan))
    needs_blame = layers and (request.wants_layers or is_large)
    blamed = trials.blame(layers, judging, losses, progress)[0] if needs_blame else {}
    worst = [LayerLoss(x.main.name, x.main.kind, str(x.precision), blamed[x]) for x in blamed]
    reason = "none fits within the bound" if chosen else "the overrides allow none" * bool(given)
    report = Report(
        dict(Counter(str(plan[op]) for op in plan if op.role in WEIGHTED).most_common()),
        reported,
        clips.sample_count,
        sum(len(clip.samples) for clip in clips.few or clips.held_out),
        worst[:_LAYERS_SHOWN],
        [op.name for op in base if by_structure[op] is not base[op] is plan[op]],
        chosen,
        None if layers else reason or network.advice,
        _MORE_SAMPLES if is_clipped else _next_step(worst, policy),
    )
    progress("Writing the model")
    recipe = recipes.make(plan, covers_held_out=True)
    return network.write(recipe, clips.fitted[0].samples[0]), report


def _warn_of_floats(ops: list[Op]) -> None:
    softmax = "an integer form only from int8, and with -rounding=tflite in the target"
    for roles, form in ((NEVER_INTEGER, "no integer form"), ({Role.SOFTMAX}, softmax)):
        if op := next((op for op in ops if op.role in roles), None):
            log.warning(
                "%s '%s' has %s, so `compile --require-integer` may refuse the model",
                op.kind,
                op.name,
                form,
            )
            return


def _next_step(worst: list[LayerLoss], policy: Policy) -> str:
    step = "--max-loss 0.05 (max_loss= in Python) finds the layers that need more bits"
    better = Precision.INT16 if policy.is_integer_only else Precision.FLOAT
    first = next((layer for layer in worst if layer.precision != better), None)
    return f"{step}, or start with {override_flag(first.name, better)}" if first else step


def _candidates(*plans: Plan) -> dict[Op, set[Precision]]:
    """The operations that any of the plans quantises, and how."""
    found: dict[Op, set[Precision]] = {}
    for op, precision in (item for plan in plans for item in plan.items()):
        if precision is not Precision.FLOAT:
            found.setdefault(op, set()).add(precision)
    return found


def _tensors_to_watch(candidates: dict[Op, set[Precision]]) -> list[str]:
    tensors: list[str] = []
    for op, precisions in candidates.items():
        tensors += op.inputs if precisions.isdisjoint(STATIC) else op.inputs + op.outputs
    return list(dict.fromkeys(tensors))


def _without_unusable_ranges(defaults: Defaults, seen: Observations) -> Plan:
    """The default plan, with float for whatever touches infinity or NaN."""
    for op in defaults.graph.ops:
        if op.role is not Role.OUTPUT and not all(
            seen.all[tensor].is_usable for tensor in op.inputs + op.outputs
        ):
            defaults.kept_in_float.add(op)
    return {
        op: Precision.FLOAT if op in defaults.kept_in_float else x
        for op, x in defaults.plan.items()
    }
