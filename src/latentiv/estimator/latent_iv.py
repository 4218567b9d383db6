"""`LatentIV`: the stages composed behind a scikit-learn estimator."""

import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, estimator_html_repr
from sklearn.utils.validation import check_is_fitted

from latentiv.core.keywords import refuse_unknown, suggesting
from latentiv.core.locations import Location
from latentiv.core.sample import Effort
from latentiv.diagnostics import Diagnostics
from latentiv.encoders.base import EncoderMethod
from latentiv.errors import InputError
from latentiv.estimator import answers, sensitivity, steps
from latentiv.estimator.answers import Answer, Given, Values
from latentiv.estimator.best_action import BestAction, find_best_action
from latentiv.estimator.cautions import warn_of_failed_checks
from latentiv.estimator.contrasts import contrasts
from latentiv.estimator.fitted import Fitted
from latentiv.estimator.options import FirstStageKind, Missing, ModelOptions, require_choice
from latentiv.estimator.outcomes import in_columns, in_rows
from latentiv.estimator.refusals import check_settings
from latentiv.estimator.signature import signature
from latentiv.estimator.summary import Summary, summarize
from latentiv.inference.estimate import Estimate
from latentiv.inference.model import CausalModel
from latentiv.inputs import Schema, prepare
from latentiv.stages.outcome import SecondStageMethod
from latentiv.storage import load_record, save_record


class LatentIV(TransformerMixin, BaseEstimator):
    """The causal effect of a hidden treatment Z, seen through features X and moved by instruments.

    Results are arrays for arrays, and pandas objects with the input's index for pandas input.
    Intervals are for the mean outcome, not for a single one.

    Parameters
    ----------
    latent_dim : how many dimensions Z has; "auto" chooses on held-out rows.
    encoder : "auto", "linear", "identity" (X is the treatment), a method of the papers by name,
        or a method object.
    second_stage : "auto", "linear" (equal to two-stage least squares), a method of the papers by
        name, or a method object.
    effort : "quick", "standard" or "thorough": time against accuracy.
    missing : "raise" refuses missing values, "drop" leaves their rows out, and "mask" keeps the
        rows in which only features are missing.
    device : "auto", "cpu", "cuda", "cuda:N" or "mps"; for training only.
    random_state : the seed; None draws one, which `options_` then records.
    first_stage : "auto" chooses curves and products of the instruments and controls, under the
        default second stage; "linear" keeps to their columns.
    modifiers : the controls with which the effect may vary: "auto" finds them, or a list.

    Attributes
    ----------
    latent_dim_ : the dimension of Z.
    outcomes_ : the outcomes' names. With several, each answer has columns or rows for each.
    diagnostics_ : the assumption checks, one row each.
    coef_, stderr_ : with a linear second stage, each latent's effect per unit and its robust or
        clustered standard error.
    n_features_in_, feature_names_in_ : as in scikit-learn.
    options_, schema_, model_, checks_ : the settings used, the columns and rows seen, the fitted
        stages, and the record behind `diagnostics_`.
    """

    @suggesting
    def __init__(
        self,
        latent_dim: int | Literal["auto"] = "auto",
        encoder: str | dict[str, Any] | EncoderMethod = "auto",
        second_stage: str | dict[str, Any] | SecondStageMethod = "auto",
        effort: Effort = "standard",
        missing: Missing = "raise",
        device: str = "auto",
        random_state: int | None = 0,
        first_stage: FirstStageKind = "auto",
        modifiers: Literal["auto"] | Sequence[str | int] = "auto",
    ) -> None:
        self.latent_dim = latent_dim
        self.encoder = encoder
        self.second_stage = second_stage
        self.effort = effort
        self.missing = missing
        self.device = device
        self.random_state = random_state
        self.first_stage = first_stage
        self.modifiers = modifiers

    @suggesting
    def fit(
        self,
        X: Any,
        y: Any,
        instruments: Any = None,
        controls: Any = None,
        clusters: Any = None,
        sample_weight: Any = None,
        layer: str | None = None,
    ) -> Self:
        """Learn Z from X and the instruments, then its effect on y.

        X is a table, a sparse matrix, a Dask array, an array of images or a column of image paths.
        It may also be an AnnData, of which `layer` is read; the other inputs may then name columns
        of `.obs`. Instruments and controls may be numbers or categories. Several
        columns of y are outcomes that share the encoder. `clusters` labels rows
        that are not independent, in one way or two. Raises `InputError` for unusable input, and
        `NotIdentifiedError` for a hidden treatment that nothing moves.
        """
        seed = secrets.randbelow(2**31) if self.random_state is None else self.random_state
        options = ModelOptions.parse(**self.get_params(deep=False) | {"random_state": seed})
        inputs = X, y, instruments, controls, clusters, sample_weight
        prepared = prepare(*inputs, options.missing, layer)
        check_settings(prepared, options)
        sample = prepared.sample
        context = options.context(progress=True, schema=prepared.schema)

        learned = steps.learn_representation(sample, options.encoder, context)
        latents, method = steps.with_terms(learned.latents, sample, context), options.second_stage
        sample = steps.for_stages(sample, latents, latents.terms or ())
        first_stage = steps.fit_first_stage(latents, sample, context)
        v = steps.control_variables(first_stage, latents, sample)
        outcome = steps.fit_second_stage(latents, v, sample, first_stage, method, context)
        model = steps.assemble(learned.encoder, latents, v, sample, first_stage, outcome, context)
        sample = replace(sample, x=prepared.sample.x)
        return self._adopt(steps.finish(options, prepared.schema, sample, latents, model))

    def fit_transform(self, X: Any, y: Any = None, **fit_inputs: Any) -> Any:
        """`fit`, then `transform` of the same rows and controls."""
        return self.fit(X, y, **fit_inputs).transform(X, fit_inputs.get("controls"))

    @suggesting
    def transform(self, X: Any, controls: Any = None) -> Any:
        """The latent treatment of each row, which is identified up to an affine map."""
        return answers.latents(self._parts, X, controls)

    @suggesting
    def inverse_transform(self, Z: Any) -> Any:
        """The mean features, or image, that each latent value stands for."""
        return answers.features(self._parts, Z)

    @suggesting
    def predict(self, X: Any, controls: Any = None, given: Given = None) -> Values:
        """The structural effect f(Z): the mean outcome with the treatment set, over all controls.

        Without modifiers its training mean is the outcome's. With `given="controls"`, it is the
        mean outcome at those controls.
        """
        return self._values(answers.structural, X, controls, given)

    @suggesting
    def predict_interval(
        self, X: Any, controls: Any = None, level: float = 0.95, given: Given = None
    ) -> tuple[Values, Values]:
        """`(lower, upper)` for `predict`."""
        return self._bounds(answers.structural, level, X, controls, given)

    @suggesting
    def estimate(
        self, X: Any, controls: Any = None, level: float = 0.95, given: Given = None
    ) -> pd.DataFrame:
        """`predict` and its interval in one pass: the columns estimate, lower and upper."""
        return self._frame(answers.structural, level, X, controls, given)

    @suggesting
    def effect(self, X0: Any, X1: Any, controls: Any = None) -> Values:
        """The change in outcome if the treatment moved from X0's to X1's. Either may be one row.

        It is the effect at the `controls`, or without them its average over the training rows.
        """
        return self._values(answers.effect, X0, X1, controls)

    @suggesting
    def effect_interval(
        self, X0: Any, X1: Any, controls: Any = None, level: float = 0.95
    ) -> tuple[Values, Values]:
        """`(lower, upper)` for `effect`."""
        return self._bounds(answers.effect, level, X0, X1, controls)

    @suggesting
    def predict_do(self, A: Any, X: Any = None, controls: Any = None) -> Values:
        """E[Y | do(A=a)], averaged over the controls unless given; with X, E[Y | X, do(A=a)]."""
        return self._values(answers.intervention, A, X, controls)

    @suggesting
    def predict_do_interval(
        self, A: Any, X: Any = None, controls: Any = None, level: float = 0.95
    ) -> tuple[Values, Values]:
        """`(lower, upper)` for `predict_do`."""
        return self._bounds(answers.intervention, level, A, X, controls)

    @suggesting
    def estimate_do(
        self, A: Any, X: Any = None, controls: Any = None, level: float = 0.95
    ) -> pd.DataFrame:
        """`predict_do` in one pass with the rest: the columns estimate, lower, upper, distance."""
        return self._frame(answers.intervention, level, A, X, controls)

    @suggesting
    def action_distance(self, A: Any) -> Values:
        """How many standard deviations each action lies outside the training actions; 0 inside."""
        return answers.distance(self._parts, A)

    @suggesting
    def feature_distance(self, X: Any) -> Values:
        """0 among the training features, and 1 at twice the distance of the farthest of them."""
        return answers.feature_distance(self._parts, X)

    @suggesting
    def best_action(
        self,
        bounds: Any = None,
        maximize: bool = True,
        level: float = 0.95,
        controls: Any = None,
        constraints: Iterable[str] | str = (),
        cost: Mapping[str, Any] | None = None,
    ) -> BestAction:
        """The action whose pessimistic bound is best, with an interval that allows for the choice.

        `bounds` is a `(low, high)` pair per instrument, or one pair for all. As a dict by name it
        may also fix a value or list a category's allowed levels; instruments that it leaves out
        keep to their training range. `controls` is one row. `constraints` are linear, as in
        "dose + heat <= 3", and `cost` is per unit of an instrument, in the outcome's units.
        """
        if self._parts.others:
            raise InputError("Choose the outcome to act on: for_outcome(name).best_action(...).")
        return find_best_action(self._asked(), bounds, maximize, level, controls, constraints, cost)

    @suggesting
    def contrasts(self, reference: Any = None, level: float = 0.95) -> pd.DataFrame:
        """Each action's `total` effect, the part `through` the treatment, and the `direct` rest.

        A level is set against the `reference` level, by default the first; give several categories
        theirs in a dict by name. A number counts per unit. `leaky` marks the actions that were left
        out of the treatment's slopes. What is not identified is NaN, and `attrs["note"]` says why.
        """
        return in_rows(self._parts, lambda each: contrasts(each, reference, level))

    @suggesting
    def signature(self, level: float = 0.95) -> pd.DataFrame:
        """Each feature's change along the direction that raises the outcome, with a q-value."""
        return in_rows(self._parts, lambda each: signature(each, level))

    @suggesting
    def sensitivity(self, level: float = 0.95) -> pd.DataFrame:
        """The direct effect of each instrument at which the treatment's interval would reach 0."""
        return in_rows(self._parts, lambda each: sensitivity.overturning(each, level))

    @suggesting
    def sensitivity_curves(self, level: float = 0.95) -> pd.DataFrame:
        """The treatment's effect and interval over a range of `direct` effects, for a plot."""
        return in_rows(self._parts, lambda each: sensitivity.curves(each, level))

    @suggesting
    def summary(self, level: float = 0.95) -> Summary:
        """A regression table in outcome units, with the checks. It prints as text or as HTML."""
        each = {name: summarize(own, level) for name, own in self._parts.by_outcome.items()}
        return Summary.joined(each) if self._parts.others else each.popitem()[1]

    def save(self, folder: Location) -> None:
        """Write JSON and safetensors, replacing an earlier model there in one step."""
        save_record(self._parts, folder)

    @classmethod
    def load(cls, folder: Location) -> Self:
        """A saved model. Loading runs no code from the folder and needs no GPU."""
        fitted = load_record(folder)
        if not isinstance(fitted, Fitted):
            raise InputError(f"{folder} holds one stage's result, not a whole LatentIV model.")
        return cls.from_fitted(fitted)

    @classmethod
    def from_parts(
        cls,
        options: ModelOptions,
        schema: Schema,
        model: CausalModel,
        diagnostics: Diagnostics | None = None,
    ) -> Self:
        """The fitted estimator for stages that were run one by one."""
        return cls(**dict(options))._adopt(Fitted(options.plain(), schema, model, diagnostics))

    @classmethod
    def from_fitted(cls, fitted: Fitted) -> Self:
        return cls(**fitted.settings)._adopt(fitted)

    @property
    def outcomes_(self) -> list[str]:
        return list(self._parts.by_outcome)

    def for_outcome(self, name: str) -> Self:
        """The ordinary model of one of the outcomes."""
        each = self._parts.by_outcome
        require_choice(name, list(each), "outcome")
        return self.from_fitted(each[name])

    @property
    def diagnostics_(self) -> pd.DataFrame:
        if self._parts.checks is None:
            raise AttributeError("This model was assembled without its checks.")
        return in_rows(self._parts, lambda each: each.checks.frame())  # type: ignore[union-attr]

    @property
    def coef_(self) -> np.ndarray:
        return np.asarray(in_columns(self._parts, lambda each: _linear_coefficients(each).value)).T

    @property
    def stderr_(self) -> np.ndarray:
        return np.asarray(in_columns(self._parts, lambda each: _linear_coefficients(each).stderr)).T

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The latents' names: z0, z1, ..., or the features' where X is kept as it is."""
        return np.array(self._parts.latent_names, dtype=object)

    def set_params(self, **params: Any) -> Self:
        own = [key for key in params if "__" not in key]
        refuse_unknown(own, self.get_params(deep=False), type(self).__name__)
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = self.missing == "mask"
        return tags

    def _repr_html_(self) -> str:
        """In a notebook, a fitted model shows its summary."""
        return (
            self.summary()._repr_html_() if hasattr(self, "model_") else estimator_html_repr(self)
        )

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    @property
    def _parts(self) -> Fitted:
        check_is_fitted(self)
        return self._fitted

    def _asked(self) -> Fitted:
        """The parts that answer a question. The first one also hears of any failed check."""
        fitted = self._parts
        if self._unheard:
            self._unheard.clear()
            warn_of_failed_checks(fitted)
        return fitted

    def _values(self, question: Callable[..., Answer], *rows: Any) -> Any:
        def ask(each: Fitted) -> Values:
            return question(replace(each, model=each.model.without_errors), *rows).value()

        return in_columns(self._asked(), ask)

    def _bounds(self, question: Callable[..., Answer], level: float, *rows: Any) -> Any:
        return in_columns(self._asked(), lambda each: question(each, *rows).interval(level))

    def _frame(self, question: Callable[..., Answer], level: float, *rows: Any) -> pd.DataFrame:
        return in_columns(self._asked(), lambda each: question(each, *rows).frame(level))

    def _adopt(self, fitted: Fitted) -> Self:
        self._fitted = fitted
        self._unheard = {"checks"}  # a set, since scikit-learn lets no prediction set an attribute
        # Unchecked, since a saved model may name a method that is not installed here.
        self.options_ = ModelOptions.model_construct(**fitted.settings)
        self.schema_, self.model_, self.checks_ = fitted.schema, fitted.model, fitted.checks
        self.latent_dim_ = fitted.model.latent_dim
        self.n_features_in_ = int(np.prod(fitted.schema.features.shape))
        self.__dict__.pop("feature_names_in_", None)
        if fitted.schema.features.columns:
            self.feature_names_in_ = np.array(fitted.schema.features.columns, dtype=object)
        return self


def _linear_coefficients(fitted: Fitted) -> Estimate:
    coefficients = fitted.model.linear_coefficients()
    if coefficients is None:
        raise AttributeError(
            'coef_ and stderr_ need second_stage="linear". For a curved effect, see summary() '
            "or effect(X0, X1)."
        )
    return coefficients
