"""`ferrule why`, and the links between sources and C that it rests on."""

import re
import shutil

import pytest

import ferrule
from ferrule.explain.why import Explainer

MMALIB = "c_static -mcpu=c7x -mmalib=1"


def why(artifact, what, **options):
    return "\n".join(Explainer(artifact).explain(what, **options))


def test_a_node_forwards(compiled):
    answer = why(compiled, "stem.relu", full=True)
    assert answer.startswith("Relu 'stem.relu' (/models/net.py:11)")
    fusion = "fuse-epilogues fused nn.conv (Conv 'stem') and linalg.generic (Relu 'stem.relu')"
    assert answer.index("import created") < answer.index(fusion) < answer.index("tile-layers")
    assert "It runs in layer" in answer
    assert re.search(r"at arena offset \d+", answer)
    assert why(compiled, "net.py:11", full=True) == answer


def test_a_layer_and_its_call_backwards(compiled):
    layer = next(layer for layer in compiled.manifest["layers"] if layer["name"] == "body")
    lines = (compiled.path / "lib0.c").read_text().splitlines()
    call = next(n for n, line in enumerate(lines, 1) if line.startswith(f"  {layer['function']}("))
    for what in ("layer:body", f"lib0.c:{call}"):
        answer = why(compiled, what, full=True)
        named = re.findall(r"^  \w+ '(.*)' \(", answer.partition("History")[0], re.MULTILINE)
        assert named == [name for name in layer["sources"] if ".py:" not in name]
        assert answer.index("tile-layers") < answer.index("import created")


@pytest.mark.parametrize("node", ["unused", "identity"])
def test_a_node_without_code_names_the_step_that_removed_it(compiled, node):
    assert re.search(rf"'{node}' has no C: it was removed by [a-z-]+", why(compiled, node))


def test_a_decline(quantised_model):
    assert "Declined: " in why(ferrule.compile(quantised_model), "second")


def test_errors(command, compiled, tmp_path):
    for what, message in (("stem.rel", "nearest are 'stem.relu'"), ("lib0.c:99999", "lines")):
        result = command("why", compiled.path, what)
        assert (result.returncode, message in result.stderr) == (1, True)
    damaged = shutil.copytree(compiled.path, tmp_path / "damaged")
    (damaged / "history.json").write_text('{"format": 1}')
    assert "history.json: is damaged" in command("why", damaged, "stem").stderr


def assert_everything_is_linked(artifact):
    """Returns how many lines compute, and how many functions several layers share."""
    explainer = Explainer(artifact)
    history, listing = explainer.history, explainer.listing
    computing = shared = 0
    for function, lines in listing.functions.items():
        layers = listing.layers_running(function)
        owners = {source for layer in layers for source in history.layers[layer]}
        for number in lines[1:] if layers else ():
            line = listing.lines[number - 1]
            if re.search(r" = |\w\(.*\);", line) and not re.search("arguments|context->", line):
                computing += 1
                sources = listing.sources.get(number)
                assert sources, f"{number}: {line}"
                assert set(sources) <= owners, f"{number}: {line}"
                files = [history.sources[source].file for source in sources]
                assert any(file.endswith(".py") for file in files), f"{number}: {line}"
        if len(layers) > 1:
            shared += 1
            answer = explainer.explain(f"lib0.c:{lines[-2]}", full=True)
            assert sum(line.startswith("  layer ") for line in answer) == len(layers)
    for layer, sources in zip(artifact.manifest["layers"], history.layers, strict=True):
        call = re.compile(rf" +(FR_LAYER\(.*, )?{layer['function']}\(")
        number = next(n for n, line in enumerate(listing.lines, 1) if call.match(line))
        assert listing.sources[number] == sources
    for index, source in enumerate(history.sources):
        if source.op not in ("", "input", "output"):
            assert listing.lines_of({index}) or history.removed_by(index), source
    return computing, shared


def test_c_and_sources_lead_to_each_other(compiled):
    assert_everything_is_linked(compiled)


def test_the_c7x_logs_and_tells_its_l2_and_dma(streamed_model, monkeypatch, capfd):
    monkeypatch.setenv("FERRULE_LOG", "decisions")
    artifact = ferrule.compile(streamed_model, f"{MMALIB} -l2-sram-size=65536")
    log = capfd.readouterr().err
    for step, said in (
        ("offload-mma", "calls mmalib_"),
        ("tile-for-fast-memory", r"streams its weights through L2 in \d+ x \d+ output channels"),
        ("stage-transfers", r"fetches \d+ bytes"),
        ("double-buffer", "alternates between two L2 buffers"),
        ("pipeline-transfers", "overlaps"),
        ("plan-fast-memory", r"keeps a staging buffer of \d+ bytes at L2 offset"),
    ):
        assert re.search(rf"\[{step}\] Conv 'wide'.*: {said}", log), step
    explainer = Explainer(artifact)
    ends = [buffer.offset + buffer.bytes for buffer in explainer.history.l2_buffers]
    assert max(ends) == artifact.manifest["memory"]["l2_bytes"]
    assert re.search(r"It uses .* at L2 offset \d+ as scratch", why(artifact, "wide", full=True))
    assert_everything_is_linked(artifact)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["c_static", MMALIB])
@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v2"])
def test_c_and_python_lead_to_each_other(name, target):
    torch, torchvision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
    model, image = torchvision.models.get_model(name).eval(), torch.randn(1, 3, 224, 224)
    if target == MMALIB:
        exported = ferrule.quantize(model, [image])
    else:
        exported = torch.export.export(model, (image,))
    artifact = ferrule.compile(exported, target)
    computing, shared = assert_everything_is_linked(artifact)
    print(f"{name}: {computing} lines compute, {shared} functions are shared")
    assert computing > len(artifact.manifest["layers"])
    # On the C7x the shared code is the firmware's.
    assert shared > 0 or target == MMALIB
