"""Counting the epochs in which nothing got better."""

from dataclasses import dataclass


@dataclass
class Patience:
    """Early stopping, `schedules.on_plateau` and scikit-learn's `tol` all count with this."""

    patience: float
    waited: float = 0

    def note(self, improved: bool, cost: float = 1) -> None:
        """Count an epoch."""
        self.waited = 0 if improved else self.waited + cost

    @property
    def has_run_out(self) -> bool:
        return self.waited >= self.patience
