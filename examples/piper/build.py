"""Downloads a Piper voice, compiles it, and builds speak.c with it."""

import argparse
import json
import os
import subprocess
from pathlib import Path

from huggingface_hub import hf_hub_download

import ferrule

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def voice_header(config: dict) -> str:
    rows = "".join(
        f"    {{{ord(phoneme)}, {ids[0]}}},\n"
        for phoneme, ids in config["phoneme_id_map"].items()
        if len(phoneme) == 1
    )
    return (
        f"#define SAMPLE_RATE {config['audio']['sample_rate']}\n"
        f"static const struct {{ long code_point; int id; }} phonemes[] = {{\n{rows}}};\n"
    )


def build(folder: Path) -> Path:
    model, config = (hf_hub_download("rhasspy/piper-voices", f) for f in (VOICE, f"{VOICE}.json"))
    artifact = ferrule.compile(model, output_dir=folder / "voice")
    (folder / "voice.h").write_text(voice_header(json.loads(Path(config).read_bytes())))
    sources = [Path(__file__).with_name("speak.c"), artifact.path / "lib0.c"]
    compiler, program = os.environ.get("CC", "cc"), folder / "speak"
    flags = artifact.manifest["c_flags"]
    subprocess.run([compiler, *flags, f"-I{folder}", *sources, "-lm", "-o", program], check=True)
    return program


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the program and the voice go")
    print(build(parser.parse_args().folder))
