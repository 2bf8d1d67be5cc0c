"""The user's precisions, by the name of an operation or of a module around it."""

import difflib
from collections.abc import Collection, Mapping

from ..errors import Error
from .defaults import Defaults
from .graph import LIGHT, WEIGHTED, Op, Plan, Precision, Role

Overrides = dict[str, Precision]


def parse(given: Mapping[object, str]) -> Overrides:
    """A module's class becomes its full name, which is how an exported program records it."""
    overrides = {}
    for key, precision in given.items():
        name = f"{key.__module__}.{key.__qualname__}" if isinstance(key, type) else str(key)
        if precision not in list(Precision):
            raise Error(
                f"the precision of '{name}' must be one of {', '.join(Precision)}, "
                f"but is {precision!r}"
            )
        overrides[name] = Precision(precision)
    return overrides


def check_names(keys: Collection[object], known: Collection[str]) -> None:
    """A class may be one that the model happens not to use."""
    for key in keys:
        if not isinstance(key, type) and key not in known:
            nearest = difflib.get_close_matches(str(key), known, n=1)
            hint = f"; did you mean '{nearest[0]}'?" if nearest else ""
            raise Error(f"override '{key}': the model has no module or node of that name{hint}")


def overridden(op: Op, overrides: Overrides) -> Precision | None:
    return next((overrides[scope] for scope in op.scopes if scope in overrides), None)


def precision_of(op: Op, plan: Plan, defaults: Defaults, overrides: Overrides) -> Precision | None:
    """What `op` gets where `plan` holds the precisions that it would get with no override."""
    wanted, usual = overridden(op, overrides), plan.get(op)
    if wanted is None or op in defaults.kept_in_float:
        return usual
    if op.role not in WEIGHTED:
        # An output follows its producer, unless it is named or has a precision already.
        is_own_output = op.role is Role.OUTPUT and (op.name in overrides or usual is not None)
        if usual is Precision.FLOAT or not (op.role in LIGHT or is_own_output):
            return usual
    if wanted is Precision.PER_TOKEN and op.role is not Role.DENSE:
        return usual if op.role is Role.CONVOLUTION else Precision.FLOAT
    return wanted


def applied(plan: Plan, defaults: Defaults, overrides: Overrides) -> Plan:
    chosen = {op: precision_of(op, plan, defaults, overrides) for op in defaults.graph.ops}
    return {op: precision for op, precision in chosen.items() if precision}


def leading_to(wanted: Plan, plan: Plan, defaults: Defaults, given: Overrides) -> Overrides:
    """`given`, and the further overrides that turn `plan` into `wanted`."""
    overrides = dict(given)
    # A name also covers the longer names that start with it, which may then need their own.
    for op in sorted(wanted, key=lambda op: len(op.name)):
        if precision_of(op, plan, defaults, overrides) is not wanted[op]:
            overrides[op.name] = wanted[op]
    order = {op.name: index for index, op in enumerate(wanted)}
    return dict(sorted(overrides.items(), key=lambda item: order.get(item[0], -1)))
