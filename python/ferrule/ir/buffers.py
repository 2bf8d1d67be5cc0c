"""What `Function.buffers` gives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .attributes import Type

if TYPE_CHECKING:
    from .handles import Function, Operation, Value


@dataclass(frozen=True)
class BufferUse:
    """An operation that does not declare its effects, such as a call, may both read and write."""

    operation: "Operation"
    operand: int
    reads: bool
    writes: bool


@dataclass(eq=False, repr=False)
class Buffer:
    """A piece of memory as it was when it was listed, however many values name it."""

    value: "Value"
    declaration: "Operation"
    """The one operation that declares it. For an argument, that is the function."""
    type: Type
    memory_space: str
    """caller, arena, fast, stack, weights, unplanned, or whatever its declaration names."""
    bytes: int | None
    """At the largest symbolic dimensions. None if only the caller knows."""
    aliases: list["Value"]
    """The other values that may name it: views, casts, pointers, and what loops carry."""
    uses: list[BufferUse]
    """Through any of its names, in program order."""
    storage: "Buffer | None" = None
    """The buffer that it is carved from, such as the arena."""
    offset: int | None = None
    """In bytes, from the start of `storage`."""
    _siblings: list["Buffer"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.value.name

    @property
    def shape(self) -> tuple[int | None, ...] | None:
        """The slots of a packed call, whose type is opaque, count as a list of values."""
        if self.type.shape is None and "count" in self.declaration.attributes:
            return (self.declaration.attributes["count"],)
        return self.type.shape

    @property
    def overlaps(self) -> list["Buffer"]:
        """The other buffers that may take some of the same bytes of `storage`."""

        def ends_before(a: Buffer, b: Buffer) -> bool:
            if a.offset is None or a.bytes is None or b.offset is None:
                return False
            return a.offset + a.bytes <= b.offset

        return [
            other
            for other in self._siblings
            if other is not self and not ends_before(self, other) and not ends_before(other, self)
        ]

    def __repr__(self) -> str:
        if self.value.module.native.is_live(self.value.handle[0]):
            at = "" if self.offset is None else f" at {self.offset}"
            return f"<Buffer {self.name}: {self.type} in {self.memory_space}{at}>"
        return "<stale Buffer>"


def buffers_of(
    function: "Function", value_of: Callable[[tuple[int, int, int, int]], "Value"]
) -> list[Buffer]:
    module = function.module
    named: dict[tuple[int, int, int, int], Buffer] = {}
    carved: dict[Buffer, list[Buffer]] = {}
    buffers = []
    for facts in module.native.buffers(function.handle):
        value = value_of(facts.value)
        buffer = Buffer(
            value,
            module.op(facts.declaration),
            value.type,
            facts.space,
            facts.bytes,
            [value_of(alias) for alias in facts.aliases],
            [BufferUse(module.op(op), n, reads, writes) for op, n, reads, writes in facts.uses],
        )
        if facts.storage and (storage := named.get(facts.storage)):
            # An offset from an alias, which may start anywhere, says nothing.
            is_direct = facts.storage == storage.value.handle
            buffer.storage, buffer.offset = storage, facts.offset if is_direct else None
            buffer._siblings = carved.setdefault(storage, [])
            buffer._siblings.append(buffer)
        named |= dict.fromkeys((facts.value, *facts.aliases), buffer)
        buffers.append(buffer)
    return buffers
