"""`ferrule.transform`: passes in Python, their context, and their place in a compile."""

import json

import numpy as np
import pytest

import ferrule
from ferrule import ir, transform
from ferrule.cli import main
from ferrule.explain.why import Explainer
from running import assert_close, run

TWO = """
func.func private @first() { return }
func.func @main() { return }
"""
GENERIC = "c_static -mcpu=generic"


def marker(name, opt_level=0):
    @transform.function_pass(opt_level=opt_level, name=name)
    def mark(function, module, context):
        function.attributes["marks"] = [*function.attributes.get("marks", []), name]

    return mark


def marks(module):
    return module["main"].attributes.get("marks", [])


class Recorder:
    def __init__(self, skipped=()):
        self.events, self.skipped = [], skipped

    def enter_pass_ctx(self):
        self.events.append("enter")

    def exit_pass_ctx(self):
        self.events.append("exit")

    def should_run(self, module, info):
        return info.name not in self.skipped

    def run_before_pass(self, module, info):
        self.events.append(f"<{info.name}")

    def run_after_pass(self, module, info):
        with pytest.raises(ir.IRError, match="not change it"):
            module["main"].erase()
        self.events.append(f"{info.name}>")


def test_apply_and_filter():
    before = ir.parse(TWO)
    after = transform.Apply(lambda f: f.with_attr("example", 1))(before)
    expected = TWO.replace("{ return", "attributes {example = 1} { return")
    ir.assert_structural_equal(after, ir.parse(expected))
    ir.assert_structural_equal(transform.Filter(lambda f: False)(before), ir.parse("module {}"))
    assert [f.symbol for f in transform.Filter(lambda f: f.symbol == "main")(before)] == ["main"]
    for unchanging in (transform.Apply(lambda f: f), transform.Filter(lambda f: True)):
        ir.assert_structural_equal(unchanging(before), before)
    ir.assert_structural_equal(before, ir.parse(TWO))
    called = ir.parse(TWO.replace("main() {", "main() { call @first() : () -> ()"))
    with pytest.raises(ir.IRError, match=r"'Filter' left invalid IR.*'first' does not reference"):
        transform.Filter(lambda f: f.symbol == "main")(called)


def test_apply_and_filter_in_code_that_runs():
    text = """
    func.func private @unused() { return }
    func.func @main(%x: tensor<5xf32>) -> tensor<5xf32> {
      %y = tensor.extract_slice %x[0] [5] [1] : tensor<5xf32> to tensor<5xf32>
      return %y : tensor<5xf32>
    }"""
    passes = [transform.Filter(lambda f: f.symbol == "main")]
    passes.append(transform.Apply(lambda f: f.with_attr("example", 1)))
    x = np.arange(5, dtype=np.float32)
    assert_close(run(transform.Sequential(passes)(ir.parse(text)), [x])[0], x)


def test_a_class_and_a_function_from_elsewhere(small_model):
    @transform.function_pass(opt_level=1)
    class Swap:
        def __init__(self, new):
            self.new = new

        def transform_function(self, function, module, context):
            return self.new if function.symbol == "main" else function

    donor = ir.load(small_model)
    swap = Swap(donor["main"])
    assert isinstance(swap, transform.FunctionPass)
    assert (swap.info, swap.new) == (transform.PassInfo(1, "Swap"), donor["main"])
    ir.assert_structural_equal(swap(ir.parse(TWO))["main"], donor["main"])


def test_a_builtin_pass_leaves_the_weights_of_its_input(small_model):
    before = ir.load(small_model, "form-layers")
    text = before.text()
    after = transform.BuiltinPass("tile-layers")(before)
    assert list(after.walk("loop.tile"))
    assert before.text() == text


def test_levels_lists_and_instruments():
    sequence = transform.Sequential([marker("a"), marker("b", 3), marker("CdE", 1)])
    module = ir.parse(TWO)
    assert marks(sequence(module)) == ["a", "CdE"]
    assert marks(marker("b", 3)(module)) == ["b"]
    for settings, expected in (
        ({"opt_level": 3}, ["a", "b", "CdE"]),
        ({"opt_level": 0, "required_pass": ["b"]}, ["a", "b"]),
        ({"disabled_pass": ["tirx.CdE"]}, ["a"]),
    ):
        with transform.PassContext(**settings):
            assert marks(sequence(module)) == expected
    recorder = Recorder(skipped=["a"])
    with transform.PassContext(instruments=[recorder], config={"mine": 7}):
        assert marks(sequence(module)) == ["CdE"]
        assert transform.PassContext.current().config == {"mine": 7}
    assert recorder.events == ["enter", "<sequential", "<CdE", "CdE>", "sequential>", "exit"]
    assert transform.PassContext.current().config == {}


def test_the_context_holds_in_a_compile(small_model):
    def arena():
        return ir.load(small_model, "storage-rewrite", target=GENERIC)["main"].buffers()[2].bytes

    shared = arena()
    with transform.PassContext(config={"StorageRewrite": {"reuse": False}}):
        assert arena() > shared
    recorder = Recorder(skipped=["fuse-epilogues"])
    with transform.PassContext(instruments=[recorder], disabled_pass=["NestConcats"]):
        module = ir.load(small_model, "bufferize")
    assert "epilogue" not in str(module)
    assert {"<convert-layout", "convert-layout>"} <= set(recorder.events)
    assert not {"<fuse-epilogues", "<nest-concats"} & set(recorder.events)


def test_mistakes_are_named(small_model):
    module = ir.parse(TWO)

    def place(placement):
        return lambda: ferrule.compile(small_model, passes=[placement])

    def configured():
        with transform.PassContext(config={"fold-constants": {"depth": 1}}):
            ferrule.compile(small_model)

    breaks = transform.Apply(lambda f: f.body.operations[-1].erase())
    for mistake, message in (
        (lambda: transform.Sequential([transform.HoistIf]), "call it to get one"),
        (lambda: transform.BuiltinPass("hoist-iff")(module), "does not refer to a registered"),
        (lambda: transform.BuiltinPass("cse", depth=1)(module), "no such option depth"),
        (lambda: transform.Apply(lambda f: 3)(module), "returned 3"),
        (lambda: transform.StorageRewrite()(TWO), "takes a ferrule.ir.Module"),
        (lambda: transform.BindTarget("cuda"), "cuda"),
        (place(marker("a")), r"\.before\(STEP\)"),
        (place(marker("a").after("tile-layer")), "did you mean 'tile-layers'"),
        (place(marker("a").before("import")), "no step 'import'"),
        (place(breaks.after("import")), "'Apply' left invalid IR"),
        (configured, "'fold-constants' does not take the options 'depth=1'"),
    ):
        with pytest.raises(ferrule.Error, match=message):
            mistake()
    with pytest.raises(ZeroDivisionError):
        place(transform.Apply(lambda f: 1 / 0).before("bufferize"))()


def test_a_pass_is_a_step_like_any_other(small_model, tmp_path, monkeypatch, capfd):
    kept = []

    @transform.function_pass
    def note_convs(function, module, context):
        kept.extend((function, module))
        for conv in function.walk("nn.conv"):
            conv.attributes["noted"] = True

    both = transform.Sequential([note_convs, transform.BuiltinPass("SimplifyGraph")])
    passes = [both.before("convert-layout"), note_convs.after("import")]
    monkeypatch.setenv("FERRULE_LOG", "note-convs-2")
    out = ferrule.compile(small_model, GENERIC, tmp_path / "out", passes=passes, dump_ir=True)
    steps = [step["name"] for step in json.loads((out.path / "history.json").read_text())["steps"]]
    at = steps.index("convert-layout")
    assert steps[:2] == ["import", "note-convs-2"]
    assert steps[at - 2 : at] == ["note-convs", "user-simplify-graph"]
    assert "noted = true" in (tmp_path / "out.ir" / "01-note-convs-2.diff").read_text()
    assert "[note-convs-2] Conv 'second': nn.conv" in capfd.readouterr().err
    assert "  note-convs-2 changed the attributes of nn.conv." in Explainer(out).explain("second")
    for handle in kept:
        with pytest.raises(ir.StaleHandleError):
            str(handle)


WRONG = """
from ferrule import transform

@transform.function_pass
def halve_bias(function, module, context):
    for conv in function.walk("nn.conv"):
        if "'second'" in conv.sources[0]:
            bias = conv.operands[2]
            bias.producer.attributes["value"] = bias.constant / DIVISOR

passes = [halve_bias.after("fold-into-weights")]
"""


def test_an_error_in_a_file_cites_its_line(small_model, tmp_path, capsys):
    file = tmp_path / "mine.py"
    options = [str(small_model), "--passes", str(file), "-o", str(tmp_path / "out")]
    file.write_text(WRONG)
    assert main(["compile", *options]) == 1
    assert "mine.py:9: NameError: name 'DIVISOR'" in capsys.readouterr().err


@pytest.mark.slow
def test_bisect_blames_a_pass_from_a_file(small_model, tmp_path, capsys):
    file = tmp_path / "mine.py"
    options = [str(small_model), "--passes", str(file), "-o", str(tmp_path / "out")]
    file.write_text(WRONG.replace("DIVISOR", "2"))
    assert main(["bisect", *options]) == 1
    report = capsys.readouterr().out
    assert "Guilty pass: halve-bias\n" in report
    assert "Source: Conv 'second'" in report
    assert f"--passes={file}" in report
