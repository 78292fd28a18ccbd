"""The examples in Python that need no GPU. tests/install builds those in C."""

import wave
from pathlib import Path

import numpy as np
from client_programs import python


def test_three_sentences_are_spoken(tmp_path):
    python(Path(__file__).parents[2] / "examples/speak.py", tmp_path)
    seconds = []
    for path in sorted(tmp_path.glob("*.wav")):
        with wave.open(str(path)) as file:
            sound = np.frombuffer(file.readframes(-1), "<i2") / 32767
            seconds.append(len(sound) / file.getframerate())
        # Speech is loud and has pauses; noise and silence are level.
        loudness = sound[: len(sound) // 512 * 512].reshape(-1, 512).std(1)
        assert loudness.max() > max(0.05, 10 * loudness.min())
    assert len(seconds) == 3 and 0.3 < seconds[0] < 2 < seconds[1] < 6 < seconds[2] < 20
