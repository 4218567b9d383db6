"""What a fit keeps of its rows for the questions that come later."""

from dataclasses import replace

from latentiv.core.matrix import Matrix
from latentiv.core.sample import Array, Context, Sample
from latentiv.core.threads import sparing_threads
from latentiv.encoders.base import Latents
from latentiv.encoders.identity import IdentityEncoder
from latentiv.inference.classic import Classic
from latentiv.inference.curved_part import curved_part
from latentiv.inference.model import CausalModel
from latentiv.inference.reduced_form import ReducedForm
from latentiv.inference.signature import Signature
from latentiv.records import record
from latentiv.stages.first_stage import expanded
from latentiv.stages.terms import Rows

# Columns of instruments and controls, times the outcome and the latents. Their covariance is dense.
MOST_COEFFICIENTS = 2_000


@record("findings")
class Findings:
    """`classic` is for an observed treatment alone."""

    reduced_form: ReducedForm | None
    classic: Classic | None
    signature: Signature

    @classmethod
    @sparing_threads
    def of(
        cls,
        features: Array | Matrix,
        sample: Sample,
        latents: Latents,
        model: CausalModel,
        context: Context,
    ) -> Findings:
        """`sample` is that of the stages, whose `features` may have been compressed."""
        z, first_stage = latents.z, model.first_stage
        observed = isinstance(model.encoder, IdentityEncoder) and not model.compression
        adjusted, form = replace(sample, c=expanded(sample, first_stage.chosen).c), None
        if adjusted.exogenous_width * (1 + z.shape[1]) <= MOST_COEFFICIENTS:
            curves = z[:, :0]
            if sample.a_levels is not None or sample.a.shape[1] > z.shape[1]:
                rows = Rows.of(sample, z, z - first_stage.mean(sample.a, sample.c))
                curves = curved_part(model.outcome, first_stage, rows, observed, context)
            form = ReducedForm.of(adjusted, z, curves)
        signature = Signature.of(features, sample, latents, model)
        return cls(form, Classic.of(sample, z) if observed else None, signature)
