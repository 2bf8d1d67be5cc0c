"""Reads tensors from .npy, .npz and .pb files, and writes them."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ..errors import FolderError, InputError
from ..host.output_file import choose_format, writing
from ..units import plural
from .element_types import is_foreign

Array = NDArray[Any]


def read_tensors(path: Path) -> list[tuple[str, Array]]:
    """The tensors in a file, each with the name that the file gives it, or with ''."""
    suffix = path.suffix.lower()
    if suffix not in (".npy", ".npz", ".pb"):
        raise InputError(f"{path}: expected a .npy, .npz or .pb file")
    try:
        if suffix == ".pb":
            return [_read_tensor_proto(path)]
        with path.open("rb") as stream:
            loaded = np.load(stream, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return [("", loaded)]
            return [(name, np.asarray(loaded[name])) for name in loaded.files]
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except Exception as error:  # NumPy, zipfile, zlib and protobuf each have their own.
        raise InputError(f"{path}: not a valid {path.suffix} file: {error}") from None


def _read_tensor_proto(path: Path) -> tuple[str, Array]:
    import onnx

    tensor = onnx.load_tensor(path, format="protobuf")
    return tensor.name, onnx.numpy_helper.to_array(tensor, str(path.parent))


def read_inputs(arguments: Sequence[str], names: Sequence[str]) -> list[Array]:
    """Matches `[NAME=]FILE` arguments to a model's inputs, and returns them in its order.

    A tensor goes to the input that the argument names, else to the one that the file names, else
    to the first that is still free.
    """
    named: dict[str, Array] = {}
    unnamed: list[Array] = []
    for argument in arguments:
        wanted, path = _split_argument(argument, names)
        tensors = read_tensors(path)
        if wanted is not None:
            tensors = [(wanted, _select(tensors, wanted, path))]
        for name, array in tensors:
            if name in named:
                raise InputError(f"{path}: input '{name}' is given twice")
            if name in names:
                named[name] = array
            elif len(tensors) == 1 or name.startswith("arr_"):
                unnamed.append(array)
            else:
                raise InputError(f"{path}: {_no_such_input(name, names)}")
    free = [name for name in names if name not in named]
    if len(unnamed) > len(free):
        given = len(named) + len(unnamed)
        raise InputError(f"the model takes {plural(len(names), 'input')}, but got {given}")
    if missing := free[len(unnamed) :]:
        raise InputError(f"no tensor for input {_quoted(missing)}; add --input NAME=FILE")
    named.update(zip(free, unnamed, strict=True))
    return [named[name] for name in names]


def _quoted(names: Sequence[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)


def _no_such_input(name: str, names: Sequence[str]) -> str:
    return f"the model has no input '{name}'; it has {_quoted(names) or 'none'}"


def _split_argument(argument: str, names: Sequence[str]) -> tuple[str | None, Path]:
    """Either side may itself hold '=', so only a real input's name counts as one."""
    for name in sorted(names, key=len, reverse=True):
        if argument.startswith(f"{name}="):
            return name, Path(argument[len(name) + 1 :])
    name, equals, file = argument.partition("=")
    if equals and not Path(argument).exists():
        raise InputError(f"{file}: {_no_such_input(name, names)}")
    return None, Path(argument)


def _select(tensors: list[tuple[str, Array]], name: str, path: Path) -> Array:
    if len(tensors) == 1:
        return tensors[0][1]
    by_name = dict(tensors)
    if name not in by_name:
        raise InputError(f"{path}: has no array '{name}'; it has {_quoted(list(by_name))}")
    return by_name[name]


def output_format(path: Path, names: Sequence[str]) -> str:
    """The suffix of the format that `path` names. Raises if that cannot hold these tensors."""
    suffix = choose_format(path, (".npz", ".npy", ".pb"))
    if suffix != ".npz" and len(names) != 1:
        raise FolderError(
            f"{path}: a {suffix} file holds one tensor, and the model has {len(names)} outputs "
            f"({_quoted(names)}); name a .npz file"
        )
    return suffix


def write_tensors(path: Path, tensors: Mapping[str, Array]) -> None:
    """Writes the file whole or not at all, in the format that its name says."""
    suffix = output_format(path, list(tensors))
    if suffix == ".npz":
        write_npz(path, tensors)
        return
    ((name, array),) = tensors.items()
    with writing(path) as stream:
        if suffix == ".npy":
            _write_npy(stream, array)
        else:
            import onnx

            stream.write(onnx.numpy_helper.from_array(array, name).SerializeToString())


def write_npz(path: Path, tensors: Mapping[str, Array]) -> None:
    """Writes the file whole or not at all. Unlike `numpy.savez`, it takes any name as a key."""
    with writing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, array in tensors.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_npy(member, array)


def _write_npy(stream: IO[bytes], array: Array) -> None:
    stored = array.view(f"V{array.itemsize}") if is_foreign(array.dtype) else array
    # Given a real file, NumPy would need to seek in it, and would not say why a write failed.
    writer: Any = SimpleNamespace(write=stream.write)
    np.lib.format.write_array(writer, stored, allow_pickle=False)
