"""The second opinion on one sample. Nothing is evaluated until a disagreement asks for it."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

from ..errors import RunError
from ..host.environment import log
from ..tensors.files import Array
from .exact import Evaluation, ExactModel
from .rounding import Latitude, Rounding

_MOST_PAIRS = 8

Arrange = Callable[[list[Array]], list[Array]]


class Arbiter:
    """`evaluate` gives all the tensors in question: with the noise that it is given, or exactly."""

    def __init__(
        self,
        evaluate: Callable[[Rounding | None], list[Array]],
        latitude: Latitude,
        precise: Callable[[], list[Array]] | None = None,
    ) -> None:
        """`precise` replaces the exact result where `evaluate` runs only a translation."""
        self._evaluate = evaluate
        self._latitude = latitude
        self._precise = precise
        self._runs: dict[int, list[Array] | None] = {}
        self.undefined = ""
        """After `exact`: why no result is the right one for this sample, if none is."""

    def _attempt(self, run: Callable[[], list[Array]]) -> list[Array] | None:
        try:
            return run()
        except RunError as error:
            log.debug("%s", error)
            return None

    @functools.cached_property
    def exact(self) -> list[Array] | None:
        """What the noisy runs scatter around."""
        return self._attempt(lambda: self._evaluate(None))

    @functools.cached_property
    def truth(self) -> list[Array] | None:
        return self._attempt(self._precise) if self._precise else self.exact

    def noisy_pairs(self, index: int) -> Iterator[list[Array]]:
        """One tensor, from more and more pairs of runs with opposite noise."""
        for pair in range(_MOST_PAIRS):
            runs = [self._noisy(2 * pair), self._noisy(2 * pair + 1)]
            yield [run[index] for run in runs if run is not None]

    def _noisy(self, run: int) -> list[Array] | None:
        if run not in self._runs:
            self._runs[run] = self._attempt(lambda: self._evaluate(Rounding(run, self._latitude)))
        return self._runs[run]


def exact_arbiter(
    model: ExactModel,
    known: Mapping[str, Array],
    wanted: Sequence[str],
    latitude: Latitude,
    is_drawn: bool,
    arrange: Arrange = list,
    precise: Callable[[], list[Array]] | None = None,
) -> Arbiter:
    """A sample that `is_drawn`, and leads to NaN, is outside the domain. A user's is judged."""

    def evaluate(rounding: Rounding | None) -> list[Array]:
        evaluation = Evaluation(model, rounding)
        results = evaluation.run(known, wanted)
        if rounding is None:
            arbiter.undefined = evaluation.undefined or evaluation.left_range * is_drawn
        return arrange(results)

    arbiter = Arbiter(evaluate, latitude, precise)
    return arbiter
