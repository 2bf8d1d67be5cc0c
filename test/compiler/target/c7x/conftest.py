"""`--dsp-mode=c7x_dload` sends every test that only needs results to a board."""

import pytest

import ferrule
from ferrule.c7x.dload import DSP_MODES, HOST
from ferrule.runtime.standalone import open_machine


def pytest_addoption(parser):
    parser.addoption("--dsp-mode", choices=DSP_MODES, default=HOST, help="where C7x tests run")


@pytest.fixture(scope="session")
def on_c7x(pytestconfig):
    """Compiles for `-mcpu=c7x` and the attributes, and gives the manifest and the outputs."""
    mode = pytestconfig.getoption("--dsp-mode", HOST)

    def run(model, inputs, attributes="-mmalib=1", **options):
        target = f"c_static -mcpu=c7x {attributes}"
        artifact = ferrule.compile(model, target, dsp_mode=mode, **options)
        with open_machine(artifact) as machine:
            return artifact.manifest, machine.run(inputs)

    return run
