"""Parts of stored models that no fit makes any more."""

from latentiv.core.layers import Dense
from latentiv.core.sample import Array
from latentiv.records import record


@record("member")
class UnrefinedMember:
    """A member of the default encoder that has no decoder: a linear map plus a perceptron."""

    linear: Dense
    residual: Dense

    def __call__(self, inputs: Array) -> Array:
        return self.linear(inputs) + self.residual(inputs)
