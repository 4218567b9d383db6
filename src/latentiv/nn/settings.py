"""The settings that all of the papers' networks share."""

from itertools import pairwise
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, ValidationError

from latentiv.core.validation import explain
from latentiv.errors import InputError


class Training(BaseModel):
    """A perceptron trained with Adam. The defaults are InfoIV's (appendix B.2).

    That paper states no batch size or learning rate; these are common choices.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    hidden: tuple[PositiveInt, ...] = Field((32, 32, 32), min_length=1)
    epochs: PositiveInt = 50
    batch_size: int = Field(64, ge=2)
    learning_rate: PositiveFloat = 1e-3

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise InputError(explain(error, type(self).model_fields)) from None

    def multiply_adds(self, inputs: int) -> int:
        """Roughly the arithmetic of one training step, forward and backward."""
        return 3 * self.batch_size * sum(a * b for a, b in pairwise((inputs, *self.hidden)))
