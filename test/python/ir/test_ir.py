"""`ferrule.ir`: reading, building and editing, and what happens when that is done wrong."""

import contextlib
import random

import numpy as np
import pytest

import ferrule
from ferrule import ir
from running import assert_close, onnx_runtime, run

TEXT = """
func.func @main(%a: memref<4xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %two = arith.constant 2.0 : f32
  scf.for %i = %c0 to %c4 step %c1 {
    %v = memref.load %a[%i] : memref<4xf32>
    %w = arith.mulf %v, %two : f32
    memref.store %w, %a[%i] : memref<4xf32>
  }
  return
}
"""


def first(module, name):
    return next(module.walk(name))


def test_reading():
    module = ir.parse(TEXT, "t.mlir")
    product = first(module, "arith.mulf")
    loaded, two = product.operands
    assert (loaded.producer.name, two.constant, loaded.constant) == ("memref.load", 2.0, None)
    assert product.parent == first(module, "scf.for")
    assert product.result.uses == [(first(module, "memref.store"), 0)]
    assert product.sources == ["t.mlir:9"]
    a = module["main"].arguments[0]
    assert (a.name, a.type.shape, a.type.element_type, a.producer) == ("%arg0", (4,), "f32", None)
    assert ir.Type("tensor<?x3xvector<4xf32>>").shape == (None, 3)


@pytest.mark.parametrize(
    "value",
    [
        -3,
        0.5,
        float("-inf"),
        True,
        'a "quoted"\\ line\n é \udcff',
        [1, "two", [3.0]],
        {"a b": 1, "c": {"d": False}},
        ir.Type("memref<4xf32>"),
        ir.UNIT,
        ir.Attribute("affine_map<(d0) -> (d0 + 1)>"),
        np.arange(6, dtype=np.float32).reshape(2, 3),
        np.array([True, False, True]),
        np.zeros((0, 2), np.int8),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_attribute_survives_printing(value):
    module = ir.parse(TEXT)
    module["main"].attributes["note"] = value
    again = ir.parse(module.text())
    read = again["main"].attributes["note"]
    assert type(read) is type(value)
    np.testing.assert_equal(read, value)
    ir.assert_structural_equal(module, again)


def test_an_attribute_keeps_its_type_and_refuses_another(small_model):
    module = ir.load(small_model)
    conv = first(module, "nn.conv")
    conv.attributes["pads"] = [0, 0, 2, 2]
    assert "pads = array<i64: 0, 0, 2, 2>" in str(conv)
    with pytest.raises(ir.IRError, match=r"'pads' of 'nn\.conv' cannot be"):
        conv.attributes["pads"] = "none"
    with pytest.raises(ir.IRError, match="cannot be a tensor<8x3x3x3xf32>"):
        conv.operands[1].producer.attributes["value"] = np.zeros(3)
    assert conv.attributes["pads"] == [0, 0, 2, 2]


def test_building_and_replacing():
    module = ir.parse(TEXT)
    product = first(module, "arith.mulf")
    v, two = product.operands
    b = ir.Builder(after=product)
    total = b.create("arith.addf", [v, v])
    negated = b.insert("%n = arith.negf %t : f32\n%m = math.absf %n : f32", t=total)
    product.replace_with(negated)
    two.producer.erase()
    expected = TEXT.replace("%two = arith.constant 2.0 : f32", "").replace(
        "%w = arith.mulf %v, %two : f32",
        "%t = arith.addf %v, %v : f32\n%n = arith.negf %t : f32\n%w = math.absf %n : f32",
    )
    ir.assert_structural_equal(module, ir.parse(expected))
    assert negated.sources == total.sources == ["text:9"]


def test_building_a_region():
    module = ir.parse(TEXT)
    old = first(module, "scf.for")
    loop = ir.Builder(before=old).create("scf.for", old.operands, regions=[["index"]])
    inside = ir.Builder(at_end=loop.body)
    mapping = {old.body.arguments[0]: loop.body.arguments[0]}
    for op in old.body:
        mapping.update(zip(op.results, inside.clone(op, mapping).results, strict=True))
    old.erase()
    module.verify()
    ir.assert_structural_equal(module, ir.parse(TEXT))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mulf", "addf", "at @main > scf.for #4 > arith.mulf #1: one is arith.mulf and the other"),
        ("%v, %two", "%two, %v", "operand 0 is a different value"),
        ("2.0", "3.0", "the attribute 'value' is 2.0 and 3.0"),
        ("%two : f32", "%two {x} : f32", "only the second has the attribute 'x'"),
        ("%x: f32", "%x: f64", "the attribute 'function_type'"),
        ("  return\n}", "  return\n}\nfunc.func private @f()", "the first extra is func.func"),
    ],
)
def test_the_first_difference(old, new, message):
    with pytest.raises(ValueError, match="the IR differs") as raised:
        ir.assert_structural_equal(ir.parse(TEXT), ir.parse(TEXT.replace(old, new)))
    assert message in str(raised.value)


def test_a_difference_in_the_weights(small_model):
    module = ir.load(small_model)
    copy = module.clone()
    assert ir.structural_equal(module, copy)
    constant = first(copy, "nn.conv").operands[1]
    weights = constant.constant.copy()
    weights[7, 1, 0, 2] += 1
    constant.producer.attributes["value"] = weights
    assert "element [7, 1, 0, 2] of the attribute 'value'" in ir.first_difference(module, copy)


def test_stale_handles():
    module = ir.parse(TEXT)
    loop, product = first(module, "scf.for"), first(module, "arith.mulf")
    value, block = product.result, loop.body
    loop.erase()
    # New operations take the addresses of the old.
    for _ in range(8):
        ir.Builder(at_end=module["main"].body).constant(1, "f32")
    for use in (
        lambda: product.name,
        lambda: value.type,
        lambda: block.arguments,
        loop.erase,
        lambda: ir.Builder(before=product).constant(1, "i32"),
        lambda: ir.Builder(at_end=module["main"].body).create("arith.negf", [value]),
    ):
        with pytest.raises(ir.StaleHandleError):
            use()
    assert product.is_stale
    assert repr(value) == "<stale Value>"


def test_refused_edits_change_nothing():
    module, other = ir.parse(TEXT), ir.parse(TEXT)
    loop, product = first(module, "scf.for"), first(module, "arith.mulf")
    b, (a, x) = ir.Builder(before=product), module["main"].arguments
    for edit, message in (
        (product.erase, "'memref.store' still reads from it"),
        (module.operation.erase, "cannot be erased"),
        (lambda: loop.move_before(product), "into itself"),
        (lambda: product.set_operand(2, x), "no operand 2"),
        (lambda: product.set_operand(0, other["main"].arguments[1]), "another module"),
        (lambda: product.replace_with([x, x]), "1 results, not 2"),
        (lambda: b.create("arith.plus"), "no operation 'arith.plus'"),
        (lambda: b.create("arith.addf", [x, a]), "must be floating-point-like"),
        (lambda: b.create("arith.addf"), "result types"),
        (lambda: b.create("memref.subview", [a], "f32"), "memref.subview"),
        (lambda: b.insert("%r = arith.addf %x, %y : f32", x=x), "undeclared SSA value"),
        (lambda: b.insert("%r = arith.negf %x : f32\n%s = arith.extf %r : f32 to f16", x=x), "ext"),
        (lambda: b.insert("return }\nfunc.func @g() { return"), "one or more operations"),
        (lambda: b.constant(1.5, "i32"), "no value of the type i32"),
        (lambda: x.set_type("f33"), "type"),
        (lambda: ir.parse("func.func @f( {", "bad.mlir"), "bad.mlir:1:"),
        (lambda: ir.parse("module attributes {a = " + "[" * 200_000), "crashed|expected"),
    ):
        with pytest.raises(ferrule.Error, match=message):
            edit()
    ir.assert_structural_equal(module, other)


def test_invalid_ir_prints_and_goes_no_further():
    module = ir.parse(TEXT, "t.mlir")
    first(module, "arith.mulf").move_before(first(module, "memref.load"))
    assert "arith.mulf" in str(module)
    for use in (
        module.verify,
        module.clone,
        module["main"].buffers,
        lambda: ferrule.compile(module),
    ):
        with pytest.raises(ir.IRError, match=r"t\.mlir:9:\d+: operand #0 does not dominate"):
            use()


@pytest.mark.parametrize("seed", range(4))
def test_random_edits_never_crash(seed):
    rng = random.Random(seed)
    pick = rng.choice
    names = ["arith.addf", "scf.for", "scf.if", "scf.yield", "memref.load", "nn.conv", "loop.tile"]
    names += ["linalg.generic", "func.func", "func.return", "memref.view", "affine.apply"]
    for _ in range(10):
        module = ir.parse(TEXT)
        ops, values = list(module.walk()), list(module["main"].arguments)

        def create(ops=ops, values=values):
            operands = rng.choices(values, k=rng.randrange(4))
            regions = [["index"]] * rng.randrange(3)
            builder = ir.Builder(after=pick(ops))
            ops.append(builder.create(pick(names), operands, pick([None, "f32"]), None, regions))

        edits = [
            create,
            lambda ops=ops: pick(ops).erase(),
            lambda ops=ops: pick(ops).move_after(pick(ops)),
            lambda ops=ops, values=values: pick(ops).set_operand(rng.randrange(3), pick(values)),
            lambda ops=ops, values=values: values.extend(pick(ops).results),
            lambda ops=ops: ops.append(ir.Builder(before=pick(ops)).clone(pick(ops))),
            lambda ops=ops: pick(ops).attributes.update({pick(["value", "function_type"]): 1}),
            lambda ops=ops: pick(ops).attributes.clear(),
            lambda ops=ops: repr(pick(ops)),
            lambda values=values: pick(values).set_type(pick(["i1", "memref<?xf32>"])),
            lambda values=values: repr(pick(values)),
            lambda m=module, ops=ops: ops.extend(m["main"].with_attr("a", 1).walk()),
            lambda m=module: m["main"].buffers(),
            module.clone,
        ]
        for _ in range(60):
            with contextlib.suppress(ferrule.Error, KeyError):
                pick(edits)()
        assert module.operation.name == "builtin.module"


def test_a_module_compiles_from_any_step(small_model):
    x = np.random.default_rng(0).standard_normal((1, 3, 8, 8), np.float32)
    for step in ("import", "fuse-epilogues"):
        assert_close(run(ir.load(small_model, step), [x])[0], onnx_runtime(small_model, [x])[0])
