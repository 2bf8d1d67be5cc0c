"""Makes new operations."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ..errors import IRError
from .attributes import Attribute, Type, literal, spell
from .handles import AFTER, BEFORE, Block, Operation, Value


class Builder:
    """Inserts operations one after another, at one of three places.

    Args:
        before, after: An operation to insert beside.
        at_end: A block to append to, ahead of its terminator.
        sources: The operations whose sources the new ones stand for. The default is the neighbour,
            or the operation that holds the block.
    """

    def __init__(
        self,
        *,
        before: Operation | None = None,
        after: Operation | None = None,
        at_end: Block | None = None,
        sources: Iterable[Operation] = (),
    ) -> None:
        given = [place for place in (before, after, at_end) if place is not None]
        if len(given) != 1 or not isinstance(given[0], Operation if at_end is None else Block):
            raise IRError("a Builder takes one of before=OPERATION, after=OPERATION, at_end=BLOCK")
        place = given[0]
        self.module = place.module
        if isinstance(place, Block):
            self._place = place.handle
        else:
            self._place = (place.handle, BEFORE if before else AFTER, 0)
        origins = list(sources)
        for origin in origins:
            self.module.check_owns(origin)
        self._origins = [origin.handle for origin in origins] or [self._place[0]]

    def create(
        self,
        name: str,
        operands: Sequence[Value | Operation] = (),
        results: str | Sequence[str] | None = None,
        attributes: Mapping[str, object] | None = None,
        regions: Sequence[Sequence[str]] = (),
    ) -> Operation:
        """Builds any operation from its parts. One without regions is verified at once.

        Args:
            results: Their types. Most operations can infer them.
            regions: For each, the types of the arguments of its one block, which starts empty.
        """
        handle = self.module.editable.create(
            self._place,
            self._origins,
            name,
            [self.module.handle_of(operand) for operand in operands],
            [results] if isinstance(results, str) else results,
            {key: spell(value) for key, value in (attributes or {}).items()},
            regions,
        )
        return self._placed(handle)

    def insert(self, text: str, /, **values: Value | Operation) -> Operation:
        """Builds operations from their text, in which `%x` is the keyword argument `x`.

        Returns the last. If any is invalid, none is inserted.
        """
        named = {name: self.module.handle_of(value) for name, value in values.items()}
        handles = self.module.editable.insert(self._place, self._origins, text, named)
        return self._placed(handles[-1])

    def constant(self, value: object, type: str | None = None) -> Value:
        """A number needs a `type`, and fills it if that is a tensor. An array has its own."""
        if isinstance(value, np.ndarray):
            text = spell(value, ("elements", type, b"", [], []) if type else None)
        elif type is None:
            raise IRError(f"the constant {value!r} needs a type")
        elif Type(type).shape is not None:
            text = f"dense<{literal(value, Type(type).element_type)}> : {type}"
        else:
            text = literal(value, type) + ("" if type == "i1" else f" : {type}")
        return self.create("arith.constant", attributes={"value": Attribute(text)}).result

    def clone(self, op: Operation, mapping: Mapping[Value, Value] | None = None) -> Operation:
        """A copy of `op`, with its sources, that reads `mapping[v]` wherever `op` reads `v`."""
        self.module.check_owns(op)
        handle_of = self.module.handle_of
        pairs = [(handle_of(old), handle_of(new)) for old, new in (mapping or {}).items()]
        return self._placed(self.module.editable.copy(op.handle, self._place, pairs))

    def _placed(self, handle: int) -> Operation:
        if self._place[1] == AFTER:
            self._place = (handle, AFTER, 0)
        return self.module.op(handle)
