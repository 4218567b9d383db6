"""The parameters of a family of simulated worlds, and named families."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from latentiv.errors import nearest

Shape = Literal["linear", "tanh", "steep_tanh", "abs", "growing", "oscillating", "wave"]
Mixing = Literal["identity", "monotone", "linear", "orthogonal", "leaky", "smooth", "sprites"]

SPRITE_LATENTS = 3  # column, row and radius

_REP4EX: dict[str, Any] = {
    "latents": 2,
    "instruments": 2,
    "instrument_law": "uniform",
    "loadings": "uniform",
    "hidden_law": "correlated",
    "mixing": "leaky",
    "effect": "steep_tanh",
    "confounder": "steep_tanh",
    "outcome_noise": 1.0,
    "unseen_actions": (-3.0, -1.0),
}
_SMALL: dict[str, Any] = {"latents": 3, "instruments": 4}
_BOUNDED: dict[str, Any] = {
    "latents": 2,
    "instruments": 3,
    "instrument_law": "uniform",
    "instrument_scale": 2.0,
    "confounder": "trend",
    "outcome_noise": 0.5,
}
_OBSERVED: dict[str, Any] = {
    "rows": 5_000,
    "latents": 1,
    "instruments": 2,
    "features": 1,
    "mixing": "identity",
    "effect": "linear",
    "confounder": "trend",
    "outcome_noise": 1.0,
    "controls": 3,
}
_OFFER = _OBSERVED | {"instruments": 1, "instrument_law": "arms", "strength": 2, "confounding": 2}
_HIDDEN = _BOUNDED | {"rows": 5_000, "mixing": "smooth", "features": 20, "feature_noise": 0.05}

PRESETS: dict[str, dict[str, Any]] = {
    "infoiv": {},
    "infoiv_curves": _BOUNDED
    | {"latents": 1, "instruments": 2, "features": 1, "mixing": "monotone", "outcome_noise": 0.1},
    "rep4ex": _REP4EX,
    "rep4ex_unmixing": _REP4EX | {"rows": 1_000, "strength": 5.0},
    "rep4ex_extrapolation": _REP4EX
    | {"latents": 1, "instruments": 1, "features": 2, "instrument_scale": 1.2}
    | {"effect": "wave", "confounder": "growing", "unseen_actions": (-3.0, -1.2)},
    "confounded": _BOUNDED | {"effect": "tanh", "confounding": 2.0, "outcome_noise": 0.1},
    "linear": _BOUNDED | {"mixing": "linear", "effect": "linear"},
    "growing": _BOUNDED | {"mixing": "smooth", "features": 20, "effect": "growing"},
    "oscillating": _BOUNDED | {"mixing": "smooth", "features": 20, "effect": "oscillating"},
    "one_latent": _BOUNDED | {"latents": 1, "instruments": 2, "mixing": "smooth", "effect": "abs"},
    "few_rows": _BOUNDED | {"rows": 300, "mixing": "smooth", "effect": "growing"},
    "noisy_wide": _SMALL | {"mixing": "smooth", "features": 300, "feature_noise": 0.3},
    "nuisance": _SMALL
    | {"mixing": "smooth", "features": 40, "nuisances": 6, "feature_noise": 0.05},
    "other_cause": _BOUNDED
    | {"mixing": "smooth", "features": 20, "feature_noise": 0.1, "effect": "growing"}
    | {"nuisances": 1, "nuisance_scale": 1.0, "nuisance_effect": 2.0},
    "skewed": _SMALL | {"instrument_law": "uniform", "instrument_scale": 2, "hidden_law": "skewed"},
    "arms": {"latents": 3, "instruments": 7, "instrument_law": "arms", "loadings": "uniform"},
    "heavy_tails": _SMALL | {"feature_tails": "heavy", "scale_decades": 6.0},
    "skewed_features": _SMALL | {"feature_tails": "skewed", "scale_decades": 6.0},
    "wild_cells": _SMALL | {"mixing": "smooth", "features": 20, "wild_cells": 0.001},
    "sprites": _SMALL
    | {"mixing": "sprites", "rows": 5_000, "test_rows": 1_000}
    | {"shifts": (0.5, 1.0), "unseen_actions": (1.0, 2.0)},
    "observed": _OBSERVED,
    "offer": _OFFER | {"treatment": "binary"},
    "one_sided_offer": _OFFER | {"treatment": "one_sided"},
    "censored": _OBSERVED | {"treatment": "censored"},
    "heteroskedastic": _OBSERVED | {"heteroskedasticity": 0.8, "confounder": "growing"},
    "curved_controls": _OBSERVED | {"control_shape": "curved", "control_strength": 1.0},
    "group_modifier": _OBSERVED | {"modifier": "group"},
    "smooth_modifier": _OBSERVED | {"modifier": "smooth"},
    "saturating": _HIDDEN | {"response": "saturating", "effect": "growing"},
    "interacting": _HIDDEN | {"response": "interacting", "effect": "growing"},
    "direct_arms": _HIDDEN
    | {"instruments": 7, "instrument_law": "arms", "loadings": "uniform"}
    | {"effect": "linear", "direct_instruments": 2},
}


class Design(BaseModel):
    """Worlds of the form Z = M A + V, X = g(Z), Y = f(Z) + h(V) + noise, and beyond: see `World`.

    `preset` names the values to start from, and any other field overrides one of them:
    `Design(preset="rep4ex", latents=4, instruments=4)`. The defaults are InfoIV's appendix B.1.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    preset: str = "infoiv"
    rows: int = Field(10_000, ge=2)
    latents: int = Field(6, ge=1)
    instruments: int = Field(8, ge=1, description="Columns of A; with arms, all but the first arm")
    features: int = Field(10, ge=1, description="Columns of X; sprites are always 32 x 32")
    world_seed: int | None = Field(None, ge=0, description="Fixes M, g, f and h across seeds")

    instrument_law: Literal["normal", "uniform", "arms"] = "normal"
    instrument_scale: float = Field(1.0, gt=0, description="The sd, or Rep4Ex's half-width gamma")
    loadings: Literal["orthogonal", "uniform"] = "orthogonal"
    strength: float = Field(1.0, ge=0, description="Multiplies M; Rep4Ex's alpha")
    hidden_law: Literal["normal", "correlated", "skewed"] = Field("normal", description="Of V")
    response: Literal["linear", "saturating", "interacting"] = Field("linear", description="To A")
    heteroskedasticity: float = Field(0.0, ge=0, description="A moves V's log sd by up to this")
    treatment: Literal["continuous", "censored", "binary", "one_sided"] = "continuous"

    controls: int = Field(0, ge=0, description="Columns of C: a group of 0 or 1, then uniform ones")
    control_shape: Literal["linear", "curved"] = "linear"
    control_strength: float = Field(0.5, ge=0, description="The sd of what C adds to A, Z and Y")
    modifier: Literal["none", "group", "smooth"] = "none"
    direct_instruments: int = Field(0, ge=0, description="How many also act directly on Y")

    mixing: Mixing = "orthogonal"
    nuisances: int = Field(0, ge=0, description="Inputs of g that are unrelated to A and V")
    nuisance_scale: float = Field(2.5, ge=0)
    nuisance_effect: float = Field(0.0, description="What one sd of the first nuisance adds to Y")
    feature_noise: float = Field(0.0, ge=0, description="As a share of each feature's sd")
    feature_tails: Literal["plain", "heavy", "skewed"] = "plain"
    scale_decades: float = Field(0.0, ge=0, description="Powers of ten that the units span")
    wild_cells: float = Field(0.0, ge=0, le=1, description="Share of cells off by 20 to 100 sd")

    effect: Shape = "tanh"
    confounder: Shape | Literal["trend"] = Field("tanh", description="trend: f's own linear part")
    confounding: float = Field(1.0, description="Multiplies h")
    outcome_noise: float = Field(0.1, ge=0)

    test_rows: int = Field(2_000, ge=10)
    shifts: tuple[float, ...] = Field((1.0, 2.0, 3.0, 4.0, 5.0), description="Added to A's mean")
    unseen_actions: tuple[float, float] = Field((2.0, 4.0), description="Range of each column")

    @model_validator(mode="before")
    @classmethod
    def _start_from_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        name = given.get("preset", "infoiv")
        if name not in PRESETS:
            raise ValueError(f"Unknown preset {name!r}.{nearest(str(name), PRESETS)}")
        return PRESETS[name] | given

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        sources = self.latents + self.nuisances
        if self.mixing == "sprites":
            if (self.latents, self.nuisances) != (SPRITE_LATENTS, 0):
                raise ValueError(f"Sprites have {SPRITE_LATENTS} latents and no nuisances.")
        elif self.mixing in ("identity", "monotone") and self.features != sources:
            raise ValueError(f"This mixing has one feature per input: features={sources}.")
        elif self.features < self.latents:
            raise ValueError(f"{self.features} features cannot hold {self.latents} latents.")
        if self.nuisance_effect and not (self.nuisances and self.nuisance_scale):
            raise ValueError("nuisance_effect needs a nuisance that varies: nuisances=1 or more.")
        if self.controls < (needed := {"none": 0, "group": 1, "smooth": 2}[self.modifier]):
            raise ValueError(f"A {self.modifier} modifier needs controls={needed} or more.")
        if self.treatment == "one_sided" and self.instrument_law != "arms":
            raise ValueError("One-sided take-up needs an offer: instrument_law=arms.")
        if self.direct_instruments > self.instruments:
            raise ValueError(f"direct_instruments is at most instruments={self.instruments}.")
        return self
