"""The perceptron's rules, as plain scalar functions that every device compiles into its own kernels."""

import math
from dataclasses import dataclass
from typing import Any

RULES = ("auto", "classic", "averaged", "pocket", "delta")
MISTAKES, CHANGES, LOSS = range(3)
"""An epoch's totals: its wrong rows, its updates, and the delta rule's half squared errors."""
RATE, MARGIN, SHARE, AMOUNT, BIAS_RATE, GAINS = range(6)


@dataclass(frozen=True)
class Perceptron:
    """A perceptron's shape, and how it learns from one row."""

    inputs: int
    neurons: int
    sparse: bool  # whether its rows are
    rule: str
    multiclass: str
    init: str
    rate: float
    margin: float
    l1: float
    l2: float
    bias_rate: float = 1.0  # as a share of `rate`
    gains: tuple[float, ...] = ()  # each neuron's factor on the rows of its own class, if any is not 1
    persists: bool = False  # whether it goes on after an epoch that changed nothing
    owes: bool = False  # whether L1 is cumulative. What each weight has paid then takes the place of an average's sums.

    @property
    def tables(self) -> int:
        """How many arrays like the weights it learns."""
        return 2 if self.averages or self.owes else 1

    @property
    def stops(self) -> bool:
        return self.rule != "delta" and not self.persists

    @property
    def settings(self) -> list[float]:
        """For kernels, which index it by the names above."""
        return [self.rate, self.margin, *self.shrinkage, self.bias_rate, *(self.gains or [1.0] * self.neurons)]

    @property
    def joint(self) -> bool:
        return self.multiclass == "joint" and self.neurons > 1

    @property
    def averages(self) -> bool:
        return self.rule in ("auto", "averaged")

    @property
    def shrinks(self) -> bool:
        return self.l1 > 0 or self.l2 > 0

    @property
    def shrinkage(self) -> tuple[float, float]:
        """After each row a weight loses this share of its size, then this much more, and stops at zero."""
        return min(1.0, self.rate * self.l2), self.rate * self.l1


def falls_short(score: Any, wanted: bool, margin: Any) -> Any:
    """Whether a neuron learns from this row. Without a margin that is when it is wrong: it answers 1 where z ≥ 0."""
    return score < margin if wanted else score >= -margin


def loses_to(score: Any, number: int, rival_score: Any, rival: int, margin: Any) -> Any:
    """Whether the right class of a joint perceptron fails to lead a rival. The first of equal scores wins."""
    return score - rival_score <= margin if rival < number else score - rival_score < margin


def shrink_once(xp: Any, weight: Any, share: Any, amount: Any) -> Any:
    """A formula for one row's penalty."""
    size = xp.abs(weight)
    size = xp.maximum(size - share * size - amount, 0.0)
    return xp.where(weight < 0.0, -size, size)


def settle_once(xp: Any, weight: Any, paid: Any, share: Any, due: Any) -> Any:
    """`shrink_once` with cumulative L1 (Tsuruoka, Tsujii and Ananiadou, 2009): the weight, and all that it has paid.

    `due` is the sum of all the rows' amounts so far. `paid` is the sum of the changes that L1 has made.
    """
    weight = weight - share * weight
    size = xp.maximum(xp.abs(weight) - xp.where(weight < 0.0, due - paid, due + paid), 0.0)
    after = xp.where(weight < 0.0, -size, xp.where(weight > 0.0, size, weight))
    return after, paid + (after - weight)


def decay_sum(share: float, times: float) -> float:
    """1 + d + … + dⁿ⁻¹, where d = 1 − share."""
    if share == 0 or times == 0:
        return times
    return -math.expm1(times * math.log1p(-share)) / share


def rows_survived(size: float, times: float, share: float, amount: float) -> float:
    """Of these many shrinkings, how many leave a size above zero."""
    lasts = size / amount if share == 0 else math.log1p(share * size / amount) / -math.log1p(-share)
    return float(math.floor(lasts)) if lasts < times else times


def shrink_often(weight: float, times: float, decays: float, share: float, amount: float) -> tuple[float, float]:
    """`shrink_once`, many times in closed form: the final weight, and the sum of the weights after each time.

    `decays` is decay_sum(share, times). While it lasts, a size s is s − (share·s + amount)·decay_sum(share, n).
    """
    size = abs(weight)
    loss = share * size + amount
    final = size - loss * decays
    if final <= 0:
        final = 0.0
        if share == 1:
            return 0.0, 0.0
        if amount > 0:  # it reached zero on the way
            times = rows_survived(size, times, share, amount)
            decays = decay_sum(share, times)
    decay_sums = times * (times + 1) / 2 if share * times < 1e-7 else (times - (1 - share) * decays) / share
    total = times * size - loss * decay_sums
    return math.copysign(final, weight), math.copysign(total, weight)


def pay_penalties(
    weight: float, times: int, decays: float, seen: int, share: float, amount: float
) -> tuple[float, float]:
    """A weight after the penalties of the last `times` rows, and what they add to the sum behind its average."""
    if weight == 0 or times == 0:
        return weight, 0.0
    final, total = shrink_often(weight, float(times), decays, share, amount)
    return final, (seen - times) * (final - weight) + times * final - total


def pay_debts(weight: float, paid: float, times: int, seen: int, share: float, amount: float) -> tuple[float, float]:
    """`settle_once` for the last `times` rows: the weight, and the change to what it has paid.

    The first row clears the debt, or the weight. From then on each takes the plain amount.
    """
    if weight == 0 or times == 0:
        return weight, 0.0
    sign = math.copysign(1.0, weight)
    size = (1 - share) * abs(weight)
    owed = amount * (seen - times + 1) + sign * paid
    rest = float(times - 1)
    if size <= owed:
        return 0.0, -sign * size
    size -= owed
    final = size - (share * size + amount) * decay_sum(share, rest)
    if final > 0:
        return sign * final, -sign * (owed + rest * amount)
    rest = rows_survived(size, rest, share, amount)
    last = size - (share * size + amount) * decay_sum(share, rest)
    return 0.0, -sign * (owed + rest * amount + (1 - share) * last)


def best_rival(scores: Any, count: int, label: int) -> int:
    """The best class but the right one."""
    rival = 1 if label == 0 else 0
    for neuron in range(rival + 1, count):
        if neuron != label and scores[neuron] > scores[rival]:
            rival = neuron
    return rival
