from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

__version__: str
MAX_THREADS: int

class Target:
    def __init__(self, text: str, /) -> None: ...
    @property
    def text(self) -> str: ...
    @property
    def cpu(self) -> str: ...
    @property
    def architecture(self) -> str: ...
    @property
    def cross_compiler(self) -> str: ...
    @property
    def bare_metal(self) -> bool: ...
    @property
    def cpu_features(self) -> list[str]: ...
    @property
    def c_flags(self) -> list[str]: ...

class PipelineOptions:
    input_type: str
    input_layout: str
    mean: Sequence[float]
    std: Sequence[float]
    integer_io: bool
    require_integer: bool
    expose_layers: bool
    reference_after: str
    disabled_steps: Sequence[str]
    disabled_kernels: Sequence[str]

class InspectionOptions:
    def __init__(
        self, dump_folder: bytes, dumped: Sequence[str], logged: Sequence[str], times: bool, /
    ) -> None: ...

class FolderOptions:
    def __init__(self, prefix: str, embed_weights: bool, weights_section: str, /) -> None: ...

def compile(
    path: bytes,
    onnx: bytes,
    label: bytes,
    target: Target,
    shapes: Sequence[str],
    pipeline: PipelineOptions,
    folder: FolderOptions,
    destination: bytes,
    on_step: Callable[[str], None],
    inspection: InspectionOptions,
    /,
) -> list[str]: ...
def pipeline_steps(target: Target, options: PipelineOptions, /) -> list[str]: ...
def weights_source(prefix: str, weights: bytes, /) -> bytes: ...

class Session:
    def __init__(self, library: bytes, threads: int, /) -> None: ...
    def check_weights(self, weights: NDArray[Any], /) -> None: ...
    def run(self, inputs: Sequence[NDArray[Any]], /) -> list[NDArray[Any]]: ...
    def measure(
        self, inputs: Sequence[NDArray[Any]], runs: int, /
    ) -> tuple[list[float], list[int]]: ...
