"""Settings that the given columns cannot support, refused before any training."""

import numpy as np

from latentiv.core import limits
from latentiv.core.matrix import Matrix
from latentiv.encoders.identity import Identity, redundant_columns
from latentiv.errors import InputError
from latentiv.estimator.options import ModelOptions
from latentiv.inputs import Prepared, frames, rows


def check_settings(prepared: Prepared, options: ModelOptions) -> None:
    """Refuse settings that these columns cannot support, by the columns' names."""
    sample, features = prepared.sample, prepared.schema.features
    width = int(np.prod(features.shape))
    if options.latent_dim != "auto" and options.latent_dim > width:
        raise InputError(
            f"latent_dim is {options.latent_dim}, but X has only {width} feature(s) to hold it."
        )
    keeps_features = options.encoder == "identity" or isinstance(options.encoder, Identity)
    if (
        keeps_features
        and prepared.schema.masks_missing
        and rows.missing_in_features(sample.x, features).counts
    ):
        raise InputError(
            'With encoder="identity" a missing X is an unknown treatment, and filling it in '
            'would bias its effect. Use missing="drop".'
        )
    # With more features than any instruments could move, the encoder refuses without this search.
    is_few = width <= min(len(sample), limits.ENCODED_COLUMNS.most)
    if keeps_features and features.names and is_few and not isinstance(sample.x, Matrix):
        redundant = [features.names[position] for position in redundant_columns(sample)]
        if redundant:
            raise InputError(
                f"Features that are constant or collinear: {frames.quoted(redundant)}. "
                'With encoder="identity" each feature is a treatment with an effect of its own, so '
                "leave these out, or use another encoder."
            )
