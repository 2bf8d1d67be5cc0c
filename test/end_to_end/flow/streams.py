"""Runs a compiled model on many sets of inputs, beside its source."""

from ferrule.check import frameworks
from ferrule.runtime.standalone import StandaloneMachine, open_machine
from running import SANITIZER_FLAGS, assert_close


def sanitized_machine(artifact):
    """Each buffer has its exact size, and the arena is poisoned before each run."""
    launcher = ("env", "ASAN_OPTIONS=detect_leaks=0")
    return StandaloneMachine(artifact.path, SANITIZER_FLAGS, launcher)


def assert_agrees(model, artifact, frames, sanitize=False):
    with sanitized_machine(artifact) if sanitize else open_machine(artifact) as machine:
        assert_streams(model, {}, frames, machine)


def assert_streams(model, state, frames, machine, load=frameworks.onnx_runtime):
    """The source model, with its states passed back in by hand, is the reference."""
    run = load(model)
    inputs = [value.name for value in model.graph.input]
    outputs = [value.name for value in model.graph.output]
    values = {name: array.copy() for name, array in machine.state.items()}
    for frame, actual in zip(frames, machine.stream(frames), strict=True):
        values |= zip([name for name in inputs if name not in state], frame, strict=True)
        results = dict(zip(outputs, run([values[n] for n in inputs]), strict=True))
        values |= {old: results[new] for old, new in state.items()}
        for info, array in zip(machine.interface.outputs, actual, strict=True):
            assert_close(array, results[info.name], name=info.name)
    for name, array in machine.state.items():
        assert_close(array, values[name], name=name)
