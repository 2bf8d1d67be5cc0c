"""`function.buffers()`: each buffer once, with its declaration, whatever names it has."""

from ferrule import ir, transform

TEXT = """
memref.global "private" constant @table : memref<4xf32> = dense<1.0>
func.func @main(%a: memref<2x4xf32>, %flag: i1, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %t = memref.alloc() : memref<4xf32>
  %s = memref.alloca() : memref<4xf32>
  %g = memref.get_global @table : memref<4xf32>
  %h = memref.get_global @table : memref<4xf32>
  %row = memref.subview %a[0, 0] [1, 4] [1, 1] : memref<2x4xf32> to memref<4xf32, strided<[1]>>
  memref.copy %g, %t : memref<4xf32> to memref<4xf32>
  %either = arith.select %flag, %t, %s : memref<4xf32>
  %last = scf.for %i = %c0 to %n step %c1 iter_args(%b = %either) -> memref<4xf32> {
    %v = memref.load %h[%c0] : memref<4xf32>
    memref.store %v, %b[%c0] : memref<4xf32>
    scf.yield %b : memref<4xf32>
  }
  memref.copy %last, %row : memref<4xf32> to memref<4xf32, strided<[1]>>
  return
}
"""


def accesses(buffer):
    return [
        (use.operation.name, "r" * use.reads + "w" * use.writes)
        for use in buffer.uses
        if use.reads or use.writes
    ]


def assert_each_name_has_one_buffer(function):
    names = [name for buffer in function.buffers() for name in (buffer.value, *buffer.aliases)]
    used = {v for op in function.walk() for v in op.operands if v.type.startswith("memref")}
    assert len(names) == len(set(names))
    assert used <= set(names)


def test_declarations_aliases_and_uses():
    a, t, s, table = buffers = ir.parse(TEXT)["main"].buffers()
    assert [(b.declaration.name, b.memory_space, b.shape, b.bytes) for b in buffers] == [
        ("func.func", "caller", (2, 4), 32),
        ("memref.alloc", "unplanned", (4,), 16),
        ("memref.alloca", "stack", (4,), 16),
        ("memref.global", "weights", (4,), 16),
    ]
    assert [alias.owner.name for alias in a.aliases] == ["memref.subview"]
    assert [alias.owner.name for alias in s.aliases] == ["arith.select", "scf.for", "scf.for"]
    assert accesses(a) == [("memref.copy", "w")]
    assert accesses(t) == [("memref.copy", "w"), ("memref.store", "w"), ("memref.copy", "r")]
    assert accesses(table) == [("memref.copy", "r"), ("memref.load", "r")]


def test_a_planned_model(small_model):
    before = ir.load(small_model, "form-layers", target="c_static -mcpu=generic")
    main = transform.StorageRewrite()(before)["main"]
    assert_each_name_has_one_buffer(main)
    arena = next(b for b in main.buffers() if b.value == main.arguments[-1])
    carved = [b for b in main.buffers() if b.storage and b.storage.value == arena.value]
    assert len(carved) == sum(b.memory_space == "unplanned" for b in before["main"].buffers())
    assert all(b.memory_space == "arena" and b.offset + b.bytes <= arena.bytes for b in carved)
    order = {op: number for number, op in enumerate(main.walk())}
    lives = {b.value: [order[use.operation] for use in b.uses] for b in carved}
    pairs = [(lives[b.value], lives[other.value]) for b in carved for other in b.overlaps]
    assert pairs
    assert all(max(x) < min(y) or max(y) < min(x) for x, y in pairs)


def test_after_the_calling_convention_is_lowered(small_model):
    module = ir.load(small_model, "make-packed-api", target="c_static -packed-api=1")
    for function in module:
        assert_each_name_has_one_buffer(function)
    packed = module["__tvm_ffi_main"].buffers()
    x, y = (b for b in packed if b.declaration.name == "loop.abi_buffer")
    assert [(b.memory_space, b.bytes) for b in (x, y)] == [("caller", 768), ("caller", 2048)]
    assert [use.operation.name for use in x.uses] == ["func.call"]


def test_the_slots_of_a_packed_call_are_declared():
    text = """
    func.func @main() {
      %one = arith.constant 1 : i64
      loop.call_packed "callback" ins(%one : i64)
      return
    }"""
    before = ir.parse(text)
    assert before["main"].buffers() == []
    main = transform.LowerTVMBuiltin()(before)["main"]
    assert_each_name_has_one_buffer(main)
    (slots,) = main.buffers()
    assert slots.declaration.name == "loop.abi_alloca"
    assert (slots.memory_space, slots.shape, slots.bytes) == ("stack", (2,), 32)
    assert any(use.writes for use in slots.uses)
