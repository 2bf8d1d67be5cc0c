"""`check`, with no options, passes each kind of model, and none with a fault planted in it."""

import numpy as np
import pytest

import model_kinds as kinds
from damage import dropped, flipped, scaled, swapped, with_attribute, zeroed
from graphs import Graph

SHIFTED = {"pads": [0, 1, 2, 1]}

FAULTS = {
    kinds.float_classifier: {
        "zeroed filter": zeroed("stem", 3),
        "mirrored kernels": flipped("body"),
        "a channel 1% larger": scaled("stem", 1.01, 5),
        "all 0.1% larger": scaled("body", 1.001),
        "shifted pad": with_attribute("body", **SHIFTED),
        "dropped bias": zeroed("head", operand=2),
        "dropped activation": dropped("body.relu"),
    },
    kinds.int8_classifier: {
        "zeroed weights": zeroed("stem"),
        "one zeroed tap": zeroed("body", np.s_[:, 2, 0, 0]),
        "swapped input channels": swapped("stem", 0, 1, axis=1),
        "scales 1% larger": scaled("stem", 1.01, part=1),
        "shifted pad": with_attribute("stem", **SHIFTED),
        "dropped bias": zeroed("stem", operand=2),
    },
    kinds.int8_class_ids: {
        "swapped classes": swapped("head", 2, 7),
        "a channel 5% larger": scaled("hidden", 1.05, 4, part=1),
        "zeroed class": zeroed("head", 8),
    },
    kinds.detector_head: {
        "scores 1% larger": scaled("scores", 1.01),
        "dropped bias of the scores": zeroed("scores", operand=2),
        "swapped coordinates": swapped("boxes", 0, 1),
        "shifted pad": with_attribute("neck", **SHIFTED),
        "dropped activation": dropped("neck.relu"),
    },
    kinds.masked_transformer: {
        "one zeroed word": zeroed("words", 431, operand=0),
        "swapped positions": swapped("positions", 10, 11),
        "dropped mask": dropped("mask"),
        "keys 0.5% larger": scaled("key", 1.005),
        "dropped bias": dropped("value.bias"),
        "dropped activation": dropped("gelu"),
        "zeroed head": zeroed("head"),
    },
    kinds.recurrent: {
        "swapped gates": swapped("lstm", 0, 6, axis=1),
        "recurrence 1% larger": scaled("lstm", 1.01, operand=2),
        "dropped bias": zeroed("lstm", operand=3),
        "dropped activation": dropped("squash"),
    },
    kinds.dynamic_int8: {
        "zeroed column": zeroed("first", np.s_[:, 9]),
        "scale 0.5% larger": scaled("first.scale", 1.005),
        "dropped bias": dropped("second.bias"),
    },
    kinds.weight_only: {
        "a channel 1% larger": scaled("first", 1.01, 2, part=1),
        "dropped activation": dropped("relu"),
    },
    kinds.qoperator: {
        "mirrored kernels": swapped("first", 0, 2, axis=3, operand=3),
        "scale 1% larger": scaled("second", 1.01, operand=4),
        "dropped bias": zeroed("first", operand=8),
    },
    kinds.log_spectrum: {
        "swapped bands": swapped("bands", 0, 5),
        "one weight 2% larger": scaled("bands", 1.02, np.s_[2, 1]),
    },
    kinds.quiet_frequencies: {
        "one frequency 1% larger": scaled("gains", 1.01, 40),
        "one sample 0.1% larger": scaled("taps", 1.001, 17),
    },
    kinds.log_spectrogram: {
        "one tap of the window 1% larger": scaled("stft", 1.01, 3, operand=2),
        "twice the floor of the last frequency": scaled("floor", 2, 8),
    },
}


@pytest.mark.parametrize("cpu", ["generic", pytest.param("native", marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", FAULTS)
def test_an_undamaged_model_passes(check, kind, cpu):
    result = check(kind(), cpu=cpu)
    assert result.status == 0, result.out


@pytest.mark.parametrize(("kind", "fault"), [(k, name) for k in FAULTS for name in FAULTS[k]])
def test_a_damaged_model_fails(check, kind, fault):
    result = check(kind(), compiled=FAULTS[kind][fault](kind()))
    assert result.status == 1, result.out
    assert "MISMATCH" in result.out, result.out


def test_a_loud_frequency_hides_no_fault_in_the_quiet_ones(check):
    """The fault lies in the transform itself, and is 2e-5 of the spectrum's largest value."""
    g = Graph()
    frames = g.STFT(g.input("x", (1, 128, 1)), 64, np.ones(64, np.float32), name="stft")
    model = g.model(g.Slice(frames, [1], [33], [2]))
    x = 100 + np.random.default_rng(0).standard_normal((1, 128, 1), np.float32)
    assert check(model, "--input", x).status == 0
    damaged = scaled("stft", 1.0013, 17, operand=2)(model)
    assert check(model, "--input", x, compiled=damaged).status == 1
