"""The `inject` config group. conf/inject documents each option with the methods that use it."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from tercet.common.settings import Settings

type GroundingMode = Literal["new", "premises", "either"]
type OperatorComparison = Literal["cosine", "distance"]


class InjectSettings(Settings):
    name: Literal["none", "pre", "post", "joint", "algebraic", "iterative"] = "none"
    # Selection and weighting of the rules for training:
    min_weight: float = Field(default=0.5, ge=0, le=1)
    max_rules: PositiveInt = 2000
    weight: PositiveFloat = 1.0
    # At prediction:
    at_prediction: bool = False
    boost: NonNegativeFloat | None = None
    power: NonNegativeFloat | None = None
    predicted: float = Field(default=0.0, ge=0, le=1)
    # pre:
    rounds: PositiveInt | None = 1
    mine_again: NonNegativeInt = 0
    # joint and algebraic:
    ground: GroundingMode = "new"
    corrupt: Literal["entity", "relation", "none"] = "entity"
    share: PositiveFloat | None = None
    type_weights: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] = (1.0, 1.0, 1.0)
    # iterative:
    compare: OperatorComparison = "cosine"
    threshold: float = Field(default=0.7, ge=0, lt=1)
    start_epoch: PositiveInt = 3
    sparsity: float | None = Field(default=0.995, ge=0, lt=1)
    max_inferred: PositiveInt = 10_000
    added_share: PositiveFloat = 0.15

    @property
    def applies_at_prediction(self) -> bool:
        """Whether rules add to the scores of the trained model."""
        return self.name == "post" or self.at_prediction
