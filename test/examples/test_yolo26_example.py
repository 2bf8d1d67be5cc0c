"""The YOLO26 example, on random weights and a small image."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/yolo26"


def run(script, *arguments):
    command = [sys.executable, EXAMPLE / script, *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_a_box_returns_to_where_it_is_on_the_photograph(monkeypatch):
    image = pytest.importorskip("PIL.Image")
    monkeypatch.syspath_prepend(EXAMPLE)
    import numpy as np

    import yolo_boxes

    photo = image.new("RGB", (200, 100))
    photo.paste("white", (50, 25, 150, 75))
    rows, columns = np.nonzero(yolo_boxes.letterbox(photo, 64)[0, 0] > 0.5)
    box = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    output = np.array([[[*box, 0.9, 1], [0, 0, 9, 9, 0.1, 0]]], np.float32)
    found = yolo_boxes.detections(output, photo, 64, ["cat", "dog"])
    assert [(item.label, item.box) for item in found] == [("dog", (50, 25, 150, 75))]


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("ultralytics"), reason="run ./dev setup yolo")
def test_yolo26_meets_the_contract_and_draws_boxes(tmp_path):
    assert "ok   int8, detections" in run("verify.py", "--side=160")
    run("export.py", tmp_path, "--side=160")
    listing = run("detect.py", tmp_path / "yolo26n.onnx", tmp_path / "bus.jpg", "--least-score=0")
    assert "bus.jpg: 300 boxes, 10 drawn" in listing
    assert (tmp_path / "bus.boxes.png").exists()
