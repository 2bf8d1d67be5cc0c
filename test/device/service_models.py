import numpy as np

from graphs import Graph

WIDE_INPUTS = 40
WIDE_SHAPES = {f"x{i}": "1..9" for i in range(WIDE_INPUTS)}


def wide():
    """Many inputs of one varying length. Output i is input i plus i; the last is input 0 twice."""
    g = Graph()
    inputs = [g.input(f"x{i}", ("n",)) for i in range(WIDE_INPUTS)]
    sums = [g.Add(x, float(i)) for i, x in enumerate(inputs)]
    return g.model(*sums, g.Concat(inputs[0], inputs[0], axis=0))


def data_dependent():
    g = Graph()
    x = g.input("x", (12,))
    is_positive = g.Greater(x, 0.0)
    return g.model(g.NonZero(is_positive), is_positive)


def dense():
    g = Graph()
    return g.model(g.MatMul(g.input("x", (1, 16)), g.weights(16, 16)))


def with_damaged_weights(artifact, offset, file):
    """Writes lib0.out to `file`, without its seal and with one bit of its weights changed."""
    content = bytearray((artifact.path / "lib0.out").read_bytes()[:-16])
    content[content.index((artifact.path / "weights.bin").read_bytes()) + offset] ^= 1
    file.write_bytes(content)
    return file


def running_total():
    g = Graph()
    x, total = g.input("x", (3,)), g.input("total", (3,), np.float32)
    return g.model(g.Add(x, total, outputs=["next"]), g.Neg("next"))
