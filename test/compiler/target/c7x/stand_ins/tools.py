"""Stands in for cl7x, lnk7x, strip7x and c7x_compute: `tools.py RECORD NAME ARGUMENT...`.

Each call is appended to RECORD. Clang builds the module as strict C++14, with TI's guards taken,
and links it with the emulated firmware, so that it can be run.
"""

import ctypes
import json
import math
import re
import struct
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
CLANG = ["clang-22", "-fPIC", "-fdeclspec", "-Wno-ignored-attributes", "-Wno-psabi"]
AS_CPP = ["-xc++", "-std=c++14", "-pedantic-errors", "-fno-exceptions", "-fno-strict-aliasing"]
AS_CPP += ["-fwrapv"]
# The comments that cl7x would keep, for a loop that pipelines and one that cannot.
LOOPS = """;* FUNCTION NAME: {}(const float *, signed char *)
;*   SOFTWARE PIPELINE INFORMATION
;*      Loop source line                 : 10
;*         ii = 2  Register is live too long
;*         ii = 3  Schedule found with 4 iterations in parallel
;*   SOFTWARE PIPELINE INFORMATION
;*      Disqualified loop: Loop contains a call
"""
TENSOR, TUPLE = struct.Struct("<i12xQ8xiBBHQ16x"), 71


def run(*command):
    subprocess.run([str(word) for word in command], check=True)


def cl7x(arguments, output):
    source = Path(arguments[-1])
    if source.suffix == ".asm":
        text = re.sub(r'\.sect "(.*)"', r'.section \1, "a"', source.read_text())
        Path("gnu.s").write_text(text.replace(".retain", "").replace(".align", ".balign"))
        run(*CLANG, "-Wa,--noexecstack", "-c", "gnu.s", "-o", output)
    elif "--cpp_default" in arguments:
        ti = ["-D__TI_COMPILER_VERSION__=5000001", "-isystem", HERE]
        run(*CLANG, *AS_CPP, *ti, "-c", source, "-o", output)
        if {"--keep_asm", "--debug_software_pipeline"} <= set(arguments):
            layers = re.findall(r"int (layer\w+)\(", source.read_text())
            Path(f"{source.stem}.asm").write_text("".join(map(LOOPS.format, layers)))
    else:
        run(*CLANG, "-std=c99", "-fno-builtin", "-w", "-c", source, "-o", output)


def symbols(*arguments):
    listing = subprocess.run(["nm", "-j", *arguments], capture_output=True, text=True, check=True)
    return set(listing.stdout.split())


def lnk7x(arguments, output):
    objects = [argument for argument in arguments if argument.endswith(".obj")]
    if "--dynamic=exe" in arguments:
        Path(output).write_text("\n".join(sorted(symbols("--defined-only", *objects))))
        return
    known = symbols("--defined-only", *objects) | set(Path("dsp_syms.out").read_text().split())
    if (
        missing := symbols("-u", *objects)
        - known
        - {"clock", "sqrtf", "lrintf", "_GLOBAL_OFFSET_TABLE_"}
    ):
        sys.exit(f"undefined symbols: {missing}")
    if any(name.startswith("_GLOBAL__sub_I") for name in symbols(*objects)):
        sys.exit("the module has a static constructor")
    folder = next(Path(argument).parent for argument in arguments if argument.endswith(".cmd"))
    run(*CLANG, "-shared", f"-I{folder}", HERE / "firmware.c", *objects, "-lm", "-o", output)


def c7x_compute(options):
    data = ctypes.create_string_buffer(b"\0" + Path(options["--input"]).read_bytes())
    # The firmware aligns nothing.
    address, kept, values = ctypes.addressof(data) + 1, [], b""
    shapes, dtypes = options["--shape"].split(";"), options["--dtype"].split(";")
    for text, dtype in zip(shapes, dtypes, strict=True):
        extents = [int(extent) for extent in text.split(",")]
        code, bits = "iuf".index(dtype[0]), int(re.sub(r"\D", "", dtype))
        shape = (ctypes.c_int64 * len(extents))(*extents)
        packed = TENSOR.pack(70, address, len(extents), code, bits, 1, ctypes.addressof(shape))
        kept += [shape, ctypes.create_string_buffer(packed)]
        values += struct.pack("<i4xQ", 70, ctypes.addressof(kept[-1]))
        address += math.prod(extents) * bits // 8

    result = ctypes.create_string_buffer(16)
    module = ctypes.CDLL(str(Path(options["--module"]).absolute()))
    print("c7x: connected")
    if status := module.cg_main_dsp(ctypes.create_string_buffer(values), len(shapes), None, result):
        print(json.dumps({"status": "error", "stage": "infer", "error": f"returned {status}"}))
        sys.exit(1)
    tag, pointer = struct.unpack("<i4xQ", result.raw)
    pointers = [pointer]
    if tag == TUPLE:
        count = ctypes.c_int32.from_address(pointer + 16).value
        pointers = [ctypes.c_uint64.from_address(pointer + 32 + 16 * i).value for i in range(count)]
    outputs, content = [], b""
    for pointer in pointers:
        _, start, rank, code, bits, _, shape = TENSOR.unpack(ctypes.string_at(pointer, TENSOR.size))
        extents = list((ctypes.c_int64 * rank).from_address(shape))
        outputs.append({"shape": extents, "dtype_code": code, "dtype_bits": bits})
        content += ctypes.string_at(start, math.prod(extents) * bits // 8)
    Path(options["--output"]).write_bytes(content)
    print(json.dumps({"status": "ok", "num_outputs": len(outputs), "outputs": outputs}))


def main():
    record, name, *arguments = sys.argv[1:]
    head = Path(arguments[-1]).read_text()[:200] if arguments[-1].endswith(".asm") else ""
    with Path(record).open("a") as stream:
        print(json.dumps({"name": name, "arguments": arguments, "head": head}), file=stream)
    output = next((a.partition("=")[2] for a in arguments if a.startswith("--output_file=")), None)
    if name == "c7x_compute":
        c7x_compute(dict(zip(arguments[1::2], arguments[2::2], strict=True)))
    elif name != "strip7x":
        {"cl7x": cl7x, "lnk7x": lnk7x}[name](arguments, output)


if __name__ == "__main__":
    main()
