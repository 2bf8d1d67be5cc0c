"""Modules, and the handles through which their operations, blocks and values are read and edited.

A handle holds a number, never an address. The compiler checks it on each use, and raises
StaleHandleError if its operation is gone.
"""

import os
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from .. import _native
from ..errors import IRError
from .attributes import Type, decode, spell

RESULT = BEFORE = -1
AFTER = -2


class Module:
    """A whole program. It owns its IR, weights included, unless a pass was lent it."""

    def __init__(self, native: _native.Ir, *, is_read_only: bool = False) -> None:
        if not isinstance(native, _native.Ir):
            raise IRError("a Module comes from Module.parse, ferrule.ir.load or a pass")
        self.native = native
        self._is_read_only = is_read_only

    @classmethod
    def parse(cls, text: str, name: str = "text") -> "Module":
        """`name` stands for the text in errors, and in the sources of its operations."""
        if not isinstance(text, str):
            raise IRError(f"expected the text of a module, not {type(text).__name__}")
        return cls(_native.Ir(text.encode(errors="backslashreplace"), name))

    @property
    def editable(self) -> _native.Ir:
        if self._is_read_only:
            raise IRError("an instrument may read the module but not change it; clone() it first")
        return self.native

    @property
    def operation(self) -> "Operation":
        return Operation(self, self.native.root())

    @property
    def body(self) -> "Block":
        return self.operation.body

    @property
    def attributes(self) -> "Attributes":
        return self.operation.attributes

    @property
    def functions(self) -> list["Function"]:
        """Those that have a body."""
        return [op for op in self.body if isinstance(op, Function) and op.regions[0]]

    def __getitem__(self, name: str) -> "Function":
        for function in self.functions:
            if function.symbol == name:
                return function
        raise KeyError(f"the module defines no function @{name}")

    def __contains__(self, name: object) -> bool:
        return any(function.symbol == name for function in self.functions)

    def __iter__(self) -> Iterator["Function"]:
        return iter(self.functions)

    def walk(self, name: str = "") -> Iterator["Operation"]:
        return self.operation.walk(name)

    def verify(self) -> None:
        """Raises IRError, with the source of the operation at fault, unless the IR is valid."""
        self.native.verify()

    def clone(self) -> "Module":
        return Module(self.native.clone())

    def __copy__(self) -> "Module":
        return self.clone()

    def __deepcopy__(self, memo: object) -> "Module":
        return self.clone()

    def text(self, *, locations: bool = False, weights: bool = True) -> str:
        """With `weights` it parses back to the same IR. `str` leaves out large constants."""
        return self.native.print(self.native.root(), locations, weights, True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an .mlir file with the weights and the sources."""
        self.verify()
        try:
            Path(path).write_text(self.text(locations=True), encoding="utf-8")
        except OSError as error:
            raise IRError(f"{path}: {error.strerror}") from None

    def __str__(self) -> str:
        return self.text(weights=False)

    def op(self, handle: int) -> "Operation":
        return (Function if self.native.name(handle) == "func.func" else Operation)(self, handle)

    def handle_of(self, value: object) -> tuple[int, int, int, int]:
        """Takes a value of this module, or an operation that has one result."""
        value = value.result if isinstance(value, Operation) else value
        if not isinstance(value, Value):
            raise IRError(f"expected a Value, not {value!r}")
        self.check_owns(value)
        return value.handle

    def check_owns(self, part: "Operation | Block | Value") -> None:
        if part.module.native is not self.native:
            raise IRError(f"{part!r} belongs to another module")


parse = Module.parse


@dataclass(frozen=True, repr=False)
class Value:
    """A result of an operation, or an argument of a block."""

    module: Module
    handle: tuple[int, int, int, int]

    @property
    def type(self) -> Type:
        return Type(self.module.native.type_of(self.handle))

    def set_type(self, type: str) -> None:
        self.module.editable.set_type(self.handle, type)

    @property
    def name(self) -> str:
        """As its function prints it now, such as `%3`."""
        return self.module.native.name_of(self.handle)

    @property
    def owner(self) -> "Operation":
        """The operation that gives it, or that holds the block whose argument it is."""
        return self.module.op(self.handle[0])

    @property
    def producer(self) -> "Operation | None":
        """None for an argument."""
        owner = self.owner
        return owner if self.handle[1] == RESULT else None

    @property
    def constant(self) -> Any:
        """The number or read-only array that it is known to be, or None."""
        op = self.producer
        if op and op.name == "memref.get_global":
            for symbol in self.module.walk("memref.global"):
                named = f"@{symbol.attributes['sym_name']}" == str(op.attributes["name"])
                if named and "constant" in symbol.attributes:
                    return symbol.attributes.get("initial_value")
        return op.attributes["value"] if op and op.name == "arith.constant" else None

    @property
    def uses(self) -> list[tuple["Operation", int]]:
        """Each operation that reads it, and as which operand."""
        return [(self.module.op(op), number) for op, number in self.module.native.uses(self.handle)]

    @property
    def users(self) -> list["Operation"]:
        return list(dict.fromkeys(op for op, _ in self.uses))

    def replace_uses_with(
        self, other: "Value | Operation", *, except_in: Iterable["Operation"] = ()
    ) -> None:
        """The operation that gives `other` goes on reading this value."""
        new = Value(self.module, self.module.handle_of(other))
        kept = {new.producer, *except_in}
        for op, number in self.uses:
            if op not in kept:
                op.set_operand(number, new)

    def __repr__(self) -> str:
        is_live = self.module.native.is_live(self.handle[0])
        return f"<Value {self.name}: {self.type}>" if is_live else "<stale Value>"


@dataclass(frozen=True, repr=False)
class Block:
    module: Module
    handle: tuple[int, int, int]

    @property
    def owner(self) -> "Operation":
        return self.module.op(self.handle[0])

    @property
    def arguments(self) -> list[Value]:
        count = self.module.native.argument_count(self.handle)
        return [Value(self.module, (*self.handle, number)) for number in range(count)]

    @property
    def operations(self) -> list["Operation"]:
        return list(self)

    def __iter__(self) -> Iterator["Operation"]:
        return _live(self.module, self.module.native.operations(self.handle))

    def __repr__(self) -> str:
        is_live = self.module.native.is_live(self.handle[0])
        return f"<Block of {self.owner.name}>" if is_live else "<stale Block>"


def _live(module: Module, handles: Sequence[int]) -> Iterator["Operation"]:
    return (module.op(handle) for handle in handles if module.native.is_live(handle))


class Attributes(MutableMapping[str, Any]):
    """Those of one operation. What is read is a copy: assign to change it."""

    def __init__(self, op: "Operation") -> None:
        self._module, self._op = op.module, op.handle

    def __getitem__(self, name: str) -> Any:
        if (tree := self._module.native.attribute(self._op, name)) is None:
            raise KeyError(f"'{self._module.native.name(self._op)}' has no attribute '{name}'")
        return decode(tree)

    def __contains__(self, name: object) -> bool:
        return name in self._module.native.attribute_names(self._op)

    def __setitem__(self, name: str, value: Any) -> None:
        native = self._module.editable
        native.set_attribute(self._op, name, spell(value, native.attribute(self._op, name)))

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        self._module.editable.remove_attribute(self._op, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._module.native.attribute_names(self._op))

    def __len__(self) -> int:
        return len(self._module.native.attribute_names(self._op))

    def __repr__(self) -> str:
        return repr(dict(self))


@dataclass(frozen=True, repr=False)
class Operation:
    module: Module
    handle: int

    @property
    def name(self) -> str:
        """Such as `arith.addf`."""
        return self.module.native.name(self.handle)

    @property
    def is_stale(self) -> bool:
        return not self.module.native.is_live(self.handle)

    @property
    def sources(self) -> list[str]:
        """What it stands for, each as `Conv 'layer1.0.conv1' (model.py:41)`."""
        return self.module.native.sources(self.handle)

    @property
    def attributes(self) -> Attributes:
        return Attributes(self)

    @property
    def operands(self) -> tuple[Value, ...]:
        return tuple(Value(self.module, v) for v in self.module.native.operands(self.handle))

    def set_operand(self, number: int, value: "Value | Operation") -> None:
        if number < 0:
            raise IRError(f"'{self.name}' has no operand {number}")
        self.module.editable.set_operand(self.handle, number, self.module.handle_of(value))

    @property
    def results(self) -> tuple[Value, ...]:
        count = self.module.native.result_count(self.handle)
        return tuple(Value(self.module, (self.handle, RESULT, 0, n)) for n in range(count))

    @property
    def result(self) -> Value:
        if len(results := self.results) != 1:
            raise IRError(f"'{self.name}' has {len(results)} results, not one")
        return results[0]

    @property
    def regions(self) -> list[list[Block]]:
        return [
            [Block(self.module, (self.handle, region, position)) for position in range(count)]
            for region, count in enumerate(self.module.native.block_counts(self.handle))
        ]

    @property
    def body(self) -> Block:
        """The first block of its first region."""
        if not (regions := self.regions) or not regions[0]:
            raise IRError(f"'{self.name}' has no body")
        return regions[0][0]

    @property
    def block(self) -> Block | None:
        handle = self.module.native.parent(self.handle)
        return Block(self.module, handle) if handle else None

    @property
    def parent(self) -> "Operation | None":
        return block.owner if (block := self.block) else None

    def walk(self, name: str = "") -> Iterator["Operation"]:
        """This operation and all that it holds, outer ones first; with `name`, only those so named.

        The loop may edit the IR: it skips what has been erased, and does not visit what is new.
        """
        return _live(self.module, self.module.native.walk(self.handle, name))

    def erase(self) -> None:
        """Raises IRError if anything still reads its results."""
        self.module.editable.erase(self.handle)

    def replace_with(self, new: "Value | Operation | Sequence[Value | Operation]") -> None:
        """Makes its readers read `new`, which has a value for each result, and erases it."""
        values = new.results if isinstance(new, Operation) else new
        values = [values] if isinstance(values, Value) else values
        handles = [self.module.handle_of(value) for value in values]
        if len(handles) != len(self.results):
            raise IRError(f"'{self.name}' has {len(self.results)} results, not {len(handles)}")
        replacements = [Value(self.module, handle) for handle in handles]
        readers = {op for result in self.results for op in result.users}
        if any(value.owner == self or value.producer in readers for value in replacements):
            raise IRError(
                f"'{self.name}' cannot be replaced by what reads it; see replace_uses_with"
            )
        for result, value in zip(self.results, replacements, strict=True):
            result.replace_uses_with(value)
        self.erase()

    def move_before(self, other: "Operation") -> None:
        self.module.check_owns(other)
        self.module.editable.move(self.handle, (other.handle, BEFORE, 0))

    def move_after(self, other: "Operation") -> None:
        self.module.check_owns(other)
        self.module.editable.move(self.handle, (other.handle, AFTER, 0))

    def text(self, *, locations: bool = False, regions: bool = True) -> str:
        return self.module.native.print(self.handle, locations, False, regions)

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return "<stale Operation>" if self.is_stale else f"<{self.text(regions=False)}>"


class Function(Operation):
    @property
    def symbol(self) -> str:
        """Its name, without the `@`."""
        return str(self.attributes["sym_name"])

    @property
    def arguments(self) -> list[Value]:
        return self.body.arguments

    def with_attr(self, name: str, value: object) -> Self:
        """A copy that has the attribute. It is in no module until a pass returns it."""
        copy = type(self)(self.module, self.module.editable.copy(self.handle, None, []))
        copy.attributes[name] = value
        return copy

    def buffers(self) -> list["Buffer"]:
        """Every buffer that it touches, once each, in the order that they are declared."""
        return buffers_of(self, lambda handle: Value(self.module, handle))


@dataclass(frozen=True)
class BufferUse:
    """An operation that does not declare its effects, such as a call, may both read and write."""

    operation: Operation
    operand: int
    reads: bool
    writes: bool


@dataclass(eq=False, repr=False)
class Buffer:
    """A piece of memory as it was when it was listed, however many values name it."""

    value: Value
    declaration: Operation
    """The one operation that declares it. For an argument, that is the function."""
    type: Type
    memory_space: str
    """caller, arena, fast, stack, weights, unplanned, or whatever its declaration names."""
    bytes: int | None
    """At the largest symbolic dimensions. None if only the caller knows."""
    aliases: list[Value]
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
    function: Function, value_of: Callable[[tuple[int, int, int, int]], Value]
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
