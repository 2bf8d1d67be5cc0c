"""Transcribes English speech with Whisper tiny, compiled straight from `transformers`."""

import argparse
import wave
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.signal import resample_poly
from transformers import (
    EncoderDecoderCache,
    StaticCache,
    WhisperForConditionalGeneration,
    WhisperProcessor,
)

import ferrule

REPOSITORY = "openai/whisper-tiny"
RATE = 16_000
MOST_TOKENS = 128
PROMPT = ("<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>")


class Whisper(torch.nn.Module):
    def start(self, mel: torch.Tensor, prompt: torch.Tensor) -> torch.Tensor:
        self.cache.reset()
        return self.model(mel, decoder_input_ids=prompt, cache=self.cache).logits[0, -1]

    def step(self, token: torch.Tensor) -> torch.Tensor:
        heard = (torch.empty(0),)  # The cache has all that the decoder needs of it.
        result = self.model(encoder_outputs=heard, decoder_input_ids=token, cache=self.cache)
        return result.logits[0, -1]


def compile_model(model: Any, output: Path | None = None) -> ferrule.Artifact:
    """The caches' tensors are buffers, so they become the state that the entry points share."""
    whisper, config = Whisper(), model.config
    caches = [StaticCache(config, n) for n in (MOST_TOKENS, config.max_source_positions)]
    whisper.model, whisper.cache = model, EncoderDecoderCache(*caches)
    heads = config.decoder_attention_heads
    for kind, cache in zip(("text", "speech"), caches, strict=True):
        cache.early_initialization(1, heads, config.d_model // heads, torch.float32, "cpu")
        for number, layer in enumerate(cache.layers):
            for part in ("keys", "values", "cumulative_length"):
                whisper.register_buffer(f"{kind}{number}_{part}", getattr(layer, part))

    mel = torch.zeros(1, config.num_mel_bins, 2 * config.max_source_positions)
    prompt = torch.zeros(1, len(PROMPT), dtype=torch.int64)
    return ferrule.compile(
        {"start": whisper.start, "step": whisper.step},
        example_inputs={"start": (mel, prompt), "step": prompt[:, :1].clone()},
        output_dir=output,
    )


def read_mel(file: Path, processor: Any) -> NDArray[np.float32]:
    """Of the first 30 seconds."""
    with wave.open(str(file)) as sound:
        if sound.getsampwidth() != 2:
            raise SystemExit(f"{file}: needs samples of 16 bits")
        frames = np.frombuffer(sound.readframes(sound.getnframes()), "<i2")
        mono = frames.reshape(-1, sound.getnchannels()).mean(axis=1) / 32768
        samples = resample_poly(mono, RATE, sound.getframerate())
    return processor(samples, sampling_rate=RATE, return_tensors="np").input_features


def transcribe(
    vm: ferrule.VirtualMachine, mel: NDArray[np.float32], processor: Any, rules: Any
) -> list[int]:
    """The likeliest token at each step, of those that the generation config `rules` allows."""
    logits = vm["start"](mel, np.array([processor.tokenizer.convert_tokens_to_ids(list(PROMPT))]))
    logits[rules.begin_suppress_tokens] = -np.inf
    tokens: list[int] = []
    while len(PROMPT) + len(tokens) < MOST_TOKENS:
        logits[rules.suppress_tokens] = -np.inf
        if (token := int(logits.argmax())) == rules.eos_token_id:
            break
        tokens.append(token)
        logits = vm["step"](np.array([[token]]))
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", nargs="+", type=Path, metavar="FILE.wav")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="keep the C here")
    arguments = parser.parse_args()

    model = WhisperForConditionalGeneration.from_pretrained(REPOSITORY)
    processor = WhisperProcessor.from_pretrained(REPOSITORY)
    with ferrule.VirtualMachine(compile_model(model, arguments.output).path) as vm:
        for file in arguments.recordings:
            tokens = transcribe(vm, read_mel(file, processor), processor, model.generation_config)
            print(processor.decode(tokens).strip())


if __name__ == "__main__":
    main()
