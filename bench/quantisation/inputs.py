"""Real inputs in two sets that share no source: one to calibrate on, and one to judge by."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from bench.runtimes import onnxruntime

Feeds = dict[str, Any]
Sets = tuple[list[Feeds], list[Feeds]]

TOKENS = 128
_CALIBRATION, _JUDGING = 32, 12
_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_RATE, _VOICE_RATE, _WINDOW = 16000, 22050, 512

_REVIEWS = (
    "A warm, funny and surprisingly moving film about growing old.",
    "The plot makes no sense, and the actors seem to know it.",
    "I laughed once, about an hour in, and I think it was an accident.",
    "Beautifully shot, though the last act drags.",
    "The best thing that she has directed, and one of the best of the year.",
    "Neither as clever nor as frightening as it wants to be.",
    "The battery lasts for days and the screen is easy to read in the sun.",
    "It arrived late, broke within a week, and nobody answered my letters.",
    "An ordinary story, told with care.",
    "We waited an hour for cold soup.",
    "Loud, long and utterly forgettable.",
    "The children loved it, and to my surprise so did I.",
)
# In the International Phonetic Alphabet, which the voice reads.
_SPEECH = (
    "ðə wˈɛðɚ wɪl bi kˈoʊld ænd wˈɪndi ɪn ðə nˈɔːɹθ təmˈɑːɹoʊ.",  # noqa: RUF001
    "plˈiːz klˈoʊz ðə dˈɔːɹ wɛn juː lˈiːv ðə bˈɪldɪŋ.",  # noqa: RUF001
    "ʃiː bˈɔːt sˈɪks ˈæpəlz ænd ɐ lˈoʊf ʌv fɹˈɛʃ bɹˈɛd.",  # noqa: RUF001
    "ðə nˈɛkst tɹˈeɪn lˈiːvz fɹʌm plˈætfɔːɹm sˈɛvən æt nˈuːn.",  # noqa: RUF001
    "hˈaʊ mˈɛni jˈɪɹz hæv juː lˈɪvd ɪn ðɪs sˈɪɾi?",  # noqa: RUF001
    "wiː wˈɔːkt ɐlˈɔŋ ðə ɹˈɪvɚ ʌntˈɪl ɪt ɡɹˈuː dˈɑːɹk.",  # noqa: RUF001
    "tˈɜːn lˈɛft æt ðə sˈɛkənd lˈaɪt ænd kˈiːp ɡˈoʊɪŋ.",  # noqa: RUF001
    "maɪ bɹˈʌðɚ plˈeɪz ðə piˈænoʊ ˈɛvɹi mˈɔːɹnɪŋ.",  # noqa: RUF001
)


def texts(model: str) -> Sets:
    """Paragraphs of Python's manual, and a few reviews, padded to one length."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    paragraphs = {
        " ".join(paragraph.split()): None
        for name in sorted(topics)
        for paragraph in topics[name].split("\n\n")
        if re.match(r"[A-Z][a-z]+ ", paragraph) and len(paragraph) > 150
    }
    early, late = list(paragraphs)[: len(paragraphs) // 2], list(paragraphs)[len(paragraphs) // 2 :]
    half = len(_REVIEWS) // 2

    def encoded(reviews: tuple[str, ...], prose: list[str], count: int) -> list[Feeds]:
        chosen = [*reviews, *prose[:: len(prose) // count]][:count]
        options = {"padding": "max_length", "truncation": True, "max_length": TOKENS}
        results = (tokenizer(text, return_tensors="np", **options) for text in chosen)
        return [{name: x[name] for name in ("input_ids", "attention_mask")} for x in results]

    return encoded(_REVIEWS[:half], early, _CALIBRATION), encoded(_REVIEWS[half:], late, _JUDGING)


def photographs(mean: Sequence[float], deviation: Sequence[float]) -> Sets:
    """Crops of the sample images of scikit-image and scikit-learn."""
    from bench import agreement

    def cropped(photos: Sequence[Any], seed: int, count: int) -> list[Feeds]:
        crops = agreement.crops(photos, seed, np.array(mean, "f"), np.array(deviation, "f"))
        return [{"x": x.numpy()} for x in itertools.islice(crops, count)]

    calibration, judging = agreement.photographs()
    return cropped(calibration, 0, _CALIBRATION), cropped(judging, 1, _JUDGING)


def noisy_speech(cache: Path) -> Sets:
    """Spectra of a synthetic voice in noise, at several levels. Each item is one stream."""
    file = cache / "noisy_speech.npz"
    if not file.exists():
        np.savez(file, *(_spectra(index) for index in range(len(_SPEECH))))
    with np.load(file) as saved:
        streams = [{"mix": saved[name]} for name in saved.files]
    return streams[:4], streams[4:]


def _spectra(index: int) -> Any:
    from huggingface_hub import hf_hub_download
    from scipy import signal

    voice, config = (hf_hub_download("rhasspy/piper-voices", _VOICE + x) for x in ("", ".json"))
    table = json.loads(Path(config).read_text())["phoneme_id_map"]
    ids = [number for letter in f"^{_SPEECH[index]}$" for number in (*table[letter], *table["_"])]
    feeds = {"input": [ids], "input_lengths": [len(ids)], "scales": np.array([0, 1, 0], np.float32)}
    spoken = onnxruntime.open_session(voice, 1).run(None, feeds)[0].ravel()
    speech = signal.resample_poly(spoken, _RATE, _VOICE_RATE)
    random = np.random.default_rng(index)
    noise = signal.lfilter([1], [1, -random.uniform(0, 0.95)], random.standard_normal(len(speech)))
    mix = speech / speech.std() + noise / noise.std() * random.uniform(0.1, 0.7)
    frames = np.lib.stride_tricks.sliding_window_view(mix, _WINDOW)[:: _WINDOW // 2]
    window = np.sqrt(signal.get_window("hann", _WINDOW)) * random.uniform(0.03, 0.1)
    spectra = np.fft.rfft(frames * window)
    return np.stack([spectra.real, spectra.imag], -1)[:, None, :, None].astype(np.float32)
