"""The precision that each operation gets from its place in the model."""

from dataclasses import dataclass

from .graph import (
    LIGHT,
    NEVER_INTEGER,
    POINTWISE,
    STATIC,
    WEIGHTED,
    Graph,
    Op,
    Plan,
    Precision,
    Role,
    Trait,
    reached,
)

_STEPS_FROM_SUM_TO_ROOT = 4


@dataclass(frozen=True)
class Policy:
    dtype: Precision = Precision.INT8
    is_symmetric: bool = False
    """Also asks for the rest of what a matrix accelerator needs: fixed scales, rounded results."""
    is_integer_only: bool = False
    has_run_time_scales: bool = True
    """False where the quantizer has no way to write them."""

    @property
    def allows_per_token(self) -> bool:
        fixed = self.is_symmetric or self.is_integer_only or not self.has_run_time_scales
        return self.dtype is Precision.INT8 and not fixed


class Defaults:
    def __init__(self, graph: Graph, policy: Policy) -> None:
        self.graph, self._policy = graph, policy
        roles = {op.role for op in graph.ops}
        norms = [op for op in graph.ops if op.role is Role.NORM or _is_root_of_a_norm(graph, op)]
        self.normalised = _normalised_region(graph, norms)
        """The operations between which a few channels may be far larger than the rest."""
        self.kept_in_float = _feeding_rankings(graph) | _masks(graph)
        self.kept_in_float |= {op for op in graph.ops if Trait.PINNED in op.traits}
        # A norm that is spelt out in arithmetic has an integer form, and the user may count on it.
        has_float = bool(roles & NEVER_INTEGER or (norms and Role.SOFTMAX in roles))
        self._is_mixed = has_float and not policy.is_integer_only
        self.plan: Plan = {
            op: self._precision(op) for op in graph.ops if op.role in WEIGHTED | LIGHT
        }
        if policy.is_integer_only and policy.dtype is Precision.INT8:
            # A softmax has an integer form only if its result is rounded too.
            ends = (x for op in graph.ops if op.role is Role.SOFTMAX for x in graph.after(op))
            self.plan |= {op: Precision.INT8 for op in ends if op.role is Role.OUTPUT}

    def _precision(self, op: Op) -> Precision:
        policy = self._policy
        if op in self.kept_in_float:
            return Precision.FLOAT
        if op not in self.normalised:
            return policy.dtype
        if not self._is_mixed:
            return policy.dtype if op.role in WEIGHTED else Precision.INT16
        if op.role in LIGHT:
            return Precision.FLOAT
        if policy.is_symmetric:
            return policy.dtype
        if op.role is Role.DENSE:
            return Precision.PER_TOKEN if policy.allows_per_token else policy.dtype
        # An attention is fused whole in float, and a depthwise layer has too few sums to gain.
        is_light = Trait.DEPTHWISE in op.traits and self.normalised.issuperset(
            self.graph.before(op) + self.graph.after(op)
        )
        is_float = op.role is Role.PRODUCT or is_light or self._embeds_patches(op)
        return Precision.FLOAT if is_float else policy.dtype

    def _embeds_patches(self, op: Op) -> bool:
        """The first norm would raise the noise in a flat patch to the level of a busy one."""
        earlier = reached(
            self.graph.before(op), self.graph.before, lambda x: x.role not in WEIGHTED
        )
        is_first = all(x.role not in WEIGHTED for x in earlier)
        return is_first and any(x.role is Role.DENSE for x in self.normalised)

    def settled(self, plan: Plan) -> Plan:
        """Without the roundings of light work that has float on both sides."""
        graph, plan = self.graph, dict(plan)
        for op in plan:
            layer = graph.clamped_layer(op)
            if layer and plan[layer] in STATIC and plan[op] in STATIC:
                plan[op] = plan[layer]
        if not self._is_mixed and all(precision in STATIC for precision in plan.values()):
            return plan
        light = [op for op in graph.ops if plan.get(op) in STATIC and op.role not in WEIGHTED]
        integer = {op for op in plan if plan[op] in STATIC and op.role in WEIGHTED}
        preprocessing: set[Op] = set()
        for op in light:
            if not integer.isdisjoint(graph.before(op)):
                integer.add(op)
            elif preprocessing.issuperset(graph.before(op)):
                preprocessing.add(op)
        for op in reversed(light):
            # Arithmetic on a float layer's result is cheapest as that layer's epilogue.
            can_start = op.role not in POINTWISE or op in preprocessing
            if can_start and graph.after(op) and integer.issuperset(graph.after(op)):
                integer.add(op)
        return plan | {op: Precision.FLOAT for op in light if op not in integer}


def _is_root_of_a_norm(graph: Graph, op: Op) -> bool:
    """Exporters spell a norm in many ways, but all take a root soon after a sum."""
    ops = [op] if Trait.ROOT in op.traits else []
    for _ in range(_STEPS_FROM_SUM_TO_ROOT):
        ops = [earlier for x in ops for earlier in graph.before(x) if earlier.role not in WEIGHTED]
        if any(Trait.SUM in earlier.traits for earlier in ops):
            return True
    return False


def _normalised_region(graph: Graph, norms: list[Op]) -> set[Op]:
    """All that is connected to a norm, up to and including the nearest convolutions."""
    return reached(
        norms,
        lambda op: graph.before(op) + graph.after(op),
        lambda op: op.role is not Role.CONVOLUTION,
    )


def _feeding(graph: Graph, role: Role) -> list[Op]:
    return [earlier for op in graph.ops if op.role is role for earlier in graph.before(op)]


def _feeding_rankings(graph: Graph) -> set[Op]:
    """Rounded scores tie, and ties reorder a top-k: so back to the layers that compute them."""
    stops = WEIGHTED | {Role.NORM}
    return reached(_feeding(graph, Role.RANKING), graph.before, lambda op: op.role not in stops)


def _masks(graph: Graph) -> set[Op]:
    """A mask applied before a softmax is huge or infinite, and would take the whole range."""
    light = POINTWISE | {Role.MOVEMENT, Role.UNBOUNDED}
    found: set[Op] = set()
    for start in _feeding(graph, Role.SOFTMAX):
        before = reached([start], graph.before, lambda op: op.role in light)
        if any(Trait.MAY_MASK in op.traits for op in before):
            found |= {op for op in before if op.role in light}
    return found
