"""An encoder that was trained with curves and products among its controls."""

from latentiv.core.sample import Array
from latentiv.encoders.base import Encoder
from latentiv.records import record
from latentiv.stages.first_stage import control_terms
from latentiv.stages.terms import Points, Term, design_of


@record("encoder_with_terms")
class EncoderWithTerms(Encoder):
    encoder: Encoder
    terms: list[Term]

    @property
    def uses_controls(self) -> bool:
        return True

    def encode_block(self, x: Array, c: Array) -> Array:
        return self.encoder.encode_block(x, design_of(self.terms, Points(c)))

    def decode(self, z: Array) -> Array | None:
        return self.encoder.decode(z)


def with_control_terms(encoder: Encoder, chosen: tuple[Term, ...]) -> Encoder:
    """The encoder for the user's own controls."""
    terms = control_terms(chosen)
    return EncoderWithTerms(encoder, terms) if encoder.uses_controls and terms[1:] else encoder
