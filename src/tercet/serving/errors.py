"""The warnings that only a `Predictor` issues."""


class UncalibratedWarning(UserWarning):
    """The model was trained without validation facts, so probabilities and verdicts are null."""
