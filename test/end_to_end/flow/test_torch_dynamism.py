"""Branches, dynamic dimensions and data-dependent sizes, through torch.export."""

import numpy as np
import pytest

import ferrule
from running import assert_close

torch = pytest.importorskip("torch")


def assert_like_pytorch(module, program, samples):
    artifact = ferrule.compile(program)
    with ferrule.VirtualMachine(artifact.path) as vm:
        for sample in samples:
            for actual, expected in zip(vm.run(sample), module(*sample), strict=True):
                assert_close(actual, expected.detach().numpy())
    return artifact.manifest


class Gated(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.wide, self.narrow = torch.nn.Linear(6, 4), torch.nn.Linear(6, 4)

    def forward(self, x):
        y = torch.cond(x.sum() > 0, lambda v: self.wide(v).relu(), lambda v: -self.narrow(v), (x,))
        return y, x[x[..., 0] > 0]


def test_cond_and_masks_work_over_the_exported_ranges():
    torch.manual_seed(0)
    module = Gated().eval()
    dims = {0: torch.export.Dim("batch", max=4), 1: torch.export.Dim("length")}
    program = torch.export.export(module, (torch.randn(2, 3, 6),), dynamic_shapes=(dims,))
    samples = [(torch.randn(b, n, 6) + s,) for b, n, s in ((1, 1, -9), (4, 70, 1), (3, 5, -1))]
    batch, length = assert_like_pytorch(module, program, samples)["dims"]
    assert batch == {"name": "x_dim0", "min": 1, "max": 4}
    assert length["unbounded"]


@pytest.mark.slow
def test_recurrent_modules_stay_loops():
    class Tagger(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = torch.nn.LSTM(5, 6, 2, batch_first=True, bidirectional=True)
            self.gru = torch.nn.GRU(12, 4, batch_first=True)

        def forward(self, x):
            return self.gru(self.lstm(x)[0])

    module, x = Tagger().eval(), torch.randn(2, 12, 5)
    manifest = assert_like_pytorch(module, torch.export.export(module, (x,)), [(x,)])
    assert sum(layer["kernel"] == "matmul" for layer in manifest["layers"]) <= 15


@pytest.mark.slow
def test_torchvision_nms_and_roi_align():
    ops = pytest.importorskip("torchvision.ops")

    class Head(torch.nn.Module):
        def forward(self, features, boxes, scores):
            is_sure = scores > 0.5
            boxes, scores = boxes[is_sure], scores[is_sure]
            keep = ops.nms(boxes, scores, 0.4)[:10]
            rois = [boxes[keep]]
            return (
                scores[keep],
                ops.roi_align(features, rois, (3, 2), 0.5, aligned=True),
                ops.roi_align(features, rois, 2, sampling_ratio=2),
            )

    def sample(best):
        corners = torch.rand(40, 2) * 16
        boxes = torch.cat([corners, corners + torch.rand(40, 2) * 12], 1)
        return torch.randn(1, 3, 12, 14), boxes, torch.rand(40) * best

    torch.manual_seed(0)
    program = torch.export.export(Head(), sample(1))
    manifest = assert_like_pytorch(Head(), program, [sample(1), sample(0.6), sample(0.1)])
    np.testing.assert_array_equal(manifest["outputs"][1]["max_shape"], [10, 3, 3, 2])
