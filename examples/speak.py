"""Speaks three sentences of different lengths with a Piper voice, from one engine.

Usage: speak.py FOLDER
"""

import json
import sys
import time
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import pliant

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

# The voice reads phonemes. These are from `espeak-ng -q --ipa -v en-us`, with the punctuation kept.
SENTENCES = {
    "Hello there.": "həlˈoʊ ðˈɛɹ.",
    "This voice was compiled once, and it runs at any length.": (
        "ðɪs vˈɔɪs wʌz kəmpˈaɪld wˈʌns, ænd ɪt ɹˈʌnz æɾ ˌɛni lˈɛŋθ."
    ),
    "A shape that the engine has never seen before costs just what a familiar one does, so nobody"
    " has to pad a sentence, choose a profile, or build the model a second time.": (
        "ɐ ʃˈeɪp ðætðɪ ˈɛndʒɪn hɐz nˈɛvɚ sˈiːn bᵻfˌoːɹ kˈɔsts dʒˈʌst wʌt ɐ fəmˈɪlɪɹ wˈʌn dˈʌz,"
        " sˌoʊ nˈoʊbɑːdi hɐz tə pˈæd ɐ sˈɛntəns, tʃˈuːz ɐ pɹˈoʊfaɪl,"
        " ɔːɹ bˈɪld ðə mˈɑːdəl ɐ sˈɛkənd tˈaɪm."
    ),
}


def to_ids(phonemes: str, table: dict[str, list[int]]) -> list[int]:
    """Piper marks the start and the end, and puts a pad after every phoneme."""
    symbols = "^_" + "".join(phoneme + "_" for phoneme in phonemes) + "$"
    return [number for symbol in symbols for number in table[symbol]]


def main(folder: Path) -> None:
    model = hf_hub_download("rhasspy/piper-voices", VOICE)
    config = json.loads(Path(hf_hub_download("rhasspy/piper-voices", f"{VOICE}.json")).read_bytes())
    rate = config["audio"]["sample_rate"]
    scales = [config["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]

    start = time.perf_counter()
    engine = pliant.load(model)
    print(f"compiled for {engine.device} in {time.perf_counter() - start:.2f} s")
    if engine.fallback:
        print(f"  {engine.fallback}")

    folder.mkdir(parents=True, exist_ok=True)
    for number, (sentence, phonemes) in enumerate(SENTENCES.items(), 1):
        ids = to_ids(phonemes, config["phoneme_id_map"])
        start = time.perf_counter()
        audio = engine.run({"input": [ids], "input_lengths": [len(ids)], "scales": scales})[
            "output"
        ]
        milliseconds = (time.perf_counter() - start) * 1e3

        path = folder / f"sentence{number}.wav"
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
            file.writeframes((np.clip(audio, -1, 1) * 32767).astype("<i2").tobytes())
        print(f"{path}: {audio.size / rate:.1f} s of speech in {milliseconds:.0f} ms\n  {sentence}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
