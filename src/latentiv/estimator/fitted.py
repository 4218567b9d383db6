"""Everything that a fit leaves, which is also what `LatentIV.save` writes."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from latentiv.encoders.identity import IdentityEncoder
from latentiv.errors import InputError
from latentiv.estimator.findings import Findings
from latentiv.inference.model import CausalModel
from latentiv.inputs import Schema
from latentiv.records import record

if TYPE_CHECKING:
    from latentiv.diagnostics import Diagnostics


@record("fitted")
class Fitted:
    settings: dict[str, Any]
    schema: Schema
    model: CausalModel
    checks: Diagnostics | None
    findings: Findings | None = None
    others: tuple[Fitted, ...] = ()  # of further outcomes

    @property
    def by_outcome(self) -> dict[str, Fitted]:
        every = replace(self, others=()), *self.others
        return {each.schema.outcome.name: each for each in every}

    @property
    def found(self) -> Findings:
        if self.findings is None:
            raise InputError("This model kept nothing of its rows for that. Fit the model again.")
        return self.findings

    @property
    def is_naive(self) -> bool:
        """Whether nothing corrects for confounding."""
        stage = self.settings["second_stage"]
        return bool((stage["name"] if isinstance(stage, dict) else stage) == "naive")

    @property
    def keeps_features(self) -> bool:
        """Whether the latents are the columns of X themselves."""
        is_kept = isinstance(self.model.encoder, IdentityEncoder) and not self.model.compression
        return is_kept and bool(self.schema.features.names)

    @property
    def notes(self) -> list[str]:
        """What was dropped, recoded or absorbed, in sentences."""
        compression = self.model.compression
        described = compression.notes if compression else []
        return [*described, *self.schema.level_notes, *self.schema.notes]

    @property
    def latent_names(self) -> tuple[str, ...]:
        if self.keeps_features:
            return self.schema.features.names
        return tuple(f"z{position}" for position in range(self.model.latent_dim))
