"""Optimisation profiles. They never limit an engine, which only keeps them to give them back.

They lie in the engine's note as `pliant trtexec` writes them: the line "profiles COUNT", and then
"PROFILE INPUT MIN OPT MAX" for each input that has shapes. With the line "chosen", the user chose
them, so an input that they give one shape alone is shown as static, as TensorRT shows it.
"""

import re
from collections.abc import Iterable, Sequence

from pliant.trt.basics import Dims, to_shape

_SHAPE = r" (scalar|\d{1,19}(?:x\d{1,19})*)"


class IOptimizationProfile:
    def __init__(self) -> None:
        self.shapes: dict[str, list[Dims]] = {}
        self._values: dict[str, list[list[int]]] = {}
        self.extra_memory_target = 1.0

    def set_shape(
        self, input: str, min: Iterable[int], opt: Iterable[int], max: Iterable[int]
    ) -> None:
        shapes = [Dims(to_shape(shape)) for shape in (min, opt, max)]
        if len({len(shape) for shape in shapes}) > 1 or not all(
            0 <= least <= usual <= most for least, usual, most in zip(*shapes, strict=True)
        ):
            raise RuntimeError(f"the min, opt and max shapes of {input} are not in order: {shapes}")
        self.shapes[input] = shapes

    def get_shape(self, input: str) -> list[Dims]:
        return [Dims(shape) for shape in self.shapes.get(input, [])]

    def set_shape_input(
        self, input: str, min: Iterable[int], opt: Iterable[int], max: Iterable[int]
    ) -> None:
        self._values[input] = [list(values) for values in (min, opt, max)]

    def get_shape_input(self, input: str) -> list[list[int]]:
        return list(self._values.get(input, []))


def to_note(
    profiles: Sequence[IOptimizationProfile], inputs: Sequence[tuple[str, Dims]], chosen: bool
) -> str:
    """`inputs` has each one's shape in the network, which counts where a profile is silent."""
    lines = [f"profiles {max(len(profiles), 1)}", *["chosen"] * chosen]
    for number, profile in enumerate(profiles or [IOptimizationProfile()]):
        for position, (name, shape) in enumerate(inputs):
            shapes = profile.get_shape(name) or 3 * [shape] * (-1 not in shape)
            if shapes:
                texts = ("x".join(map(str, shape)) or "scalar" for shape in shapes)
                lines.append(f"{number} {position} {' '.join(texts)}")
    return "\n".join(lines) + "\n"


def from_note(note: str) -> tuple[int, dict[tuple[int, int], list[Dims]]]:
    """The number of profiles, and the shapes by profile and input."""
    header = re.match(r"profiles (\d{1,9})\n", note)
    if not header:
        return 1, {}
    return max(int(header[1]), 1), {
        (int(profile), int(position)): [Dims(map(int, re.findall(r"\d+", text))) for text in texts]
        for profile, position, *texts in re.findall(r"(?m)^(\d{1,9}) (\d{1,9})" + 3 * _SHAPE, note)
    }
