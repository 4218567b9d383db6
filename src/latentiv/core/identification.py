"""Whether the instruments move the features at all, and whether they do so linearly."""

import numpy as np
from scipy.special import chdtri, chndtr

from latentiv.core.layers import Scaler
from latentiv.core.moments import GROUPS, MomentTest, kernel_features, moment_test
from latentiv.core.sample import Array, Sample, some_rows
from latentiv.errors import NotIdentifiedError
from latentiv.linalg import whiten

_MOST_ROWS = 200_000
_LEVEL = 0.02  # of a lone test; several overlap, and get half of it each
_LEADING = 3
_DOUBT = 0.01  # that the bound is too high, which may add as much to an interval's misses
_NONCENTRALITIES = 200
_BEYOND_DOUBT = 200  # an F at which every sample passes


def check_relevance(sample: Sample) -> None:
    """Raise unless the columns of `sample.x`, not fitted to these rows, correlate with A."""
    rng = np.random.default_rng(0)
    sample = sample.take(some_rows(len(sample), _MOST_ROWS, rng))
    a, groups = whiten(sample.a, sample.c, sample.weights), sample.folds(GROUPS, rng)

    def p_value(columns: int) -> float:
        x = whiten(sample.x[:, :columns], sample.c, sample.weights)
        narrow, wide = sorted((x, a), key=lambda side: side.shape[1])
        # Residual columns beyond the rows' number carry nothing that a test could use.
        test = moment_test(wide, narrow[:, : len(x) // 3], sample.c, sample.weights, groups)
        return test.p_value if test else 1.0

    # Many idle columns would drown a weak signal in the leading ones.
    width = sample.x.shape[1]
    widths = (1, _LEADING, width) if width > _LEADING else (width,)
    # With a handful of clusters, no result can be rarer than all of them agreeing.
    level = max(_LEVEL / min(len(widths), 2), 2.0 ** (1.5 - len(np.unique(groups))))
    best = min(map(p_value, widths))
    if best > level:
        found = f" (p = {best:.2f})"
        raise NotIdentifiedError(
            f"The instruments show no sign of moving the features{found}, so no effect can be "
            "estimated. Check that the rows are matched and the right columns are named, or use "
            f"stronger instruments or more {'rows' if sample.clusters is None else 'clusters'}."
        )


def chance_of_passing(statistic: float, instruments: int) -> float:
    """A lower bound on how often `check_relevance` passes samples like one with this χ².

    It is that of the least noncentrality under which a sample that passed may reach the statistic.
    """
    statistic = min(statistic, _BEYOND_DOUBT * instruments)
    noncentralities = np.linspace(0, np.sqrt(statistic), _NONCENTRALITIES) ** 2
    passes, reaches = (
        1 - chndtr(bound, instruments, noncentralities)
        for bound in (chdtri(instruments, _LEVEL / 2), statistic)
    )
    return float(passes[np.argmax(reaches >= _DOUBT * passes)])


def linearity_test(sample: Sample, rng: np.random.Generator) -> MomentTest | None:
    """The test that the mean of `sample.x` is linear in A; None where it cannot be otherwise."""
    features = kernel_features(sample.a, int(np.clip(len(sample) // 20, 2, 96)), rng)
    z, regressors = whiten(sample.x, sample.c, sample.weights), np.hstack([sample.a, sample.c])
    return moment_test(z, features, regressors, sample.weights, sample.folds(GROUPS, rng))


def kernel_moment_test(z: Array, a: Array, rng: np.random.Generator) -> MomentTest:
    """Test that E[z | a] is linear, for independent rows on which z's encoder did not train.

    The statistic is the maximum moment restriction of the linear regression's residuals under a
    Gaussian kernel on `a`, in random features. It does not depend on affine maps of `z`. Where no
    curve is possible, as with one binary instrument, the p-value is 1.
    """
    z, a = (Scaler.fit(values)(values) for values in (z, a))
    test = linearity_test(Sample(z, z[:, 0], a, np.zeros((len(z), 0)), np.ones(len(z))), rng)
    return test or MomentTest(1.0, np.zeros((z.shape[1],) * 2))
