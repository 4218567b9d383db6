"""What the checks return, and the one rule that turns evidence into a verdict."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from latentiv.records import record

if TYPE_CHECKING:
    import pandas as pd

Verdict = Literal["pass", "warn", "fail", "n/a"]

QUESTIONS = {
    "dependence": "Are the rows independent of each other, unless they share a cluster?",
    "relevance": "Do the instruments move every direction of the treatment?",
    "linearity": "Does the first stage follow how the treatment responds to the instruments?",
    "independence": "Is the treatment's own variation the same at every instrument setting?",
    "exclusion": "Do the instruments reach the outcome only through the treatment?",
    "reconstruction": "Does the treatment keep all that matters in the features?",
    "stability": "Do encoders trained on different rows find the same treatment?",
    "backtest": "Fitted on central instrument settings, does the model predict the outer ones?",
}
LEVEL = 0.05
CORRECTED_LEVEL = LEVEL / len(QUESTIONS)


@record("check")
class Check:
    """One answer. `meaning` says what was found and what to do about it."""

    verdict: Verdict
    meaning: str
    statistic: float | None = None
    p_value: float | None = None


def not_applicable(reason: str) -> Check:
    return Check("n/a", reason)


@dataclass(frozen=True)
class Rule:
    """A violation fails if it is significant across all checks and at least `matters` in size.

    With enough rows the small error of any encoder is significant, so a p-value alone says little.
    `finding` is a sentence with a place for the size.
    """

    matters: float
    finding: str
    reassurance: str
    advice: str

    def judge(self, size: float, p_value: float) -> Check:
        size = min(max(float(size), 0.0), 1.0)
        finding = self.finding.format(size=f"{size:.1%}")
        verdict: Verdict = "pass"
        if p_value < CORRECTED_LEVEL and size >= self.matters:
            verdict, meaning = "fail", f"{finding} {self.advice}"
        elif p_value < LEVEL and size >= self.matters * 2 / 3:
            verdict, meaning = "warn", f"{finding} This is borderline. {self.advice}"
        elif size >= self.matters * 2 / 3:
            meaning = f"{finding} With so little data that may be chance, so the check is weak."
        elif p_value < LEVEL:
            meaning = f"{finding} That is detectable but too small to matter. {self.reassurance}"
        else:
            meaning = f"{finding} {self.reassurance}"
        return Check(verdict, meaning, size, float(p_value))


@record("diagnostics")
class Diagnostics:
    """The checks by name, made on `rows` held-out rows.

    `strength` is the share of variance that the instruments explain along each canonical latent
    direction, given the controls, strongest first.
    """

    checks: dict[str, Check]
    strength: tuple[float, ...]
    rows: int

    def named(self, verdict: Verdict) -> list[str]:
        return [name for name, check in self.checks.items() if check.verdict == verdict]

    @property
    def verdict(self) -> Verdict:
        """The worst verdict of any check."""
        order: tuple[Verdict, ...] = ("fail", "warn", "pass")
        return next((verdict for verdict in order if self.named(verdict)), "n/a")

    @property
    def headline(self) -> str:
        names, tested = self.named(self.verdict), len(self.checks) - len(self.named("n/a"))
        share = f"{len(names)} of {tested} checks"
        return {
            "fail": f"Do not rely on these estimates yet: {share} failed ({', '.join(names)}).",
            "warn": f"Use these estimates with care: {share} gave a warning ({', '.join(names)}).",
            "pass": f"No check found a problem: {share} passed.",
            "n/a": "The assumptions behind these estimates could not be checked.",
        }[self.verdict]

    def frame(self) -> pd.DataFrame:
        """One row per check, with `statistic`, `p_value`, `verdict` and `meaning`."""
        import pandas as pd

        return pd.DataFrame(
            [(c.statistic, c.p_value, c.verdict, c.meaning) for c in self.checks.values()],
            index=pd.Index(list(self.checks), name="check"),
            columns=["statistic", "p_value", "verdict", "meaning"],
        ).astype({"statistic": float, "p_value": float})
