"""Sparse matrices, image arrays and columns of image files."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import sparse

from latentiv import InputError, InputWarning
from latentiv.inputs import prepare


def pictures(study, channels):
    """8-bit images, channels last, whose pixels mix the latents."""
    patterns = np.random.default_rng(0).normal(size=(2, 5, 6, channels))
    return np.clip(128 + 12 * np.tensordot(study.z, patterns, 1), 0, 255).astype(np.uint8)


@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_sparse_features_fit_like_dense_ones(linear, study, container):
    dense = study.X.clip(lower=0).to_numpy()
    found, expected = (study.but(X=X).fit(linear()) for X in (container(dense), dense))
    assert_allclose(found.predict(container(dense)), expected.predict(dense))


def test_a_table_of_sparse_columns_fits_like_a_dense_one(linear, study):
    dense = study.X.clip(lower=0)
    thin = dense.astype(pd.SparseDtype(float, 0.0))
    found, expected = (study.but(X=X).fit(linear()) for X in (thin, dense))
    assert_allclose(found.predict(thin), expected.predict(dense))


@pytest.mark.parametrize(
    ("channels", "arrange"),
    [
        (1, lambda x: x[..., 0]),
        (1, np.asarray),
        (3, np.asarray),
        (3, lambda x: x.transpose(0, 3, 1, 2)),
    ],
    ids=["n h w", "n h w 1", "n h w c", "n c h w"],
)
def test_images_in_any_layout_are_read_and_drawn_in_it(linear, study, channels, arrange):
    images = pictures(study, channels)
    given = arrange(images)
    assert_array_equal(prepare(given, study.y, study.A).sample.x, images.transpose(0, 3, 1, 2))
    model = study.but(X=given).fit(linear())
    drawn = model.inverse_transform(model.transform(given))
    assert drawn.shape == given.shape
    assert np.abs(drawn - given).mean() < 0.25 * given.std()
    with pytest.raises(InputError, match="shape"):
        model.predict(arrange(images[:, :4]))


def test_a_column_of_paths_fits_like_its_images(linear, draw, tmp_path):
    study = draw(150)
    images = pictures(study, 3)
    paths = pd.Series(
        [tmp_path / f"{row}.png" for row in study.y.index], study.y.index, name="photo"
    )
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image).save(path)
    expected = study.but(X=images).fit(linear()).predict(images)

    model = study.but(X=paths).fit(linear())
    assert_allclose(model.predict([str(path) for path in paths]), expected, atol=1e-5)
    from_table = model.predict(study.A.join(paths))
    assert_allclose(from_table, expected, atol=1e-5)
    assert from_table.index.equals(paths.index)

    paths["row3"] = None
    with pytest.warns(InputWarning, match="Dropped 1 of 150"):
        study.but(X=paths).fit(linear(missing="drop"))
    paths["row3"] = tmp_path / "lost.png"
    with pytest.raises(InputError, match=r"row3.*lost\.png"):
        model.predict(paths)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("wrap", [np.asarray, lambda x: pd.DataFrame(x, copy=False)])
def test_floating_point_features_are_not_copied(study, wrap, dtype):
    x = study.X.to_numpy(dtype=dtype, copy=True)
    assert np.shares_memory(prepare(wrap(x), study.y.to_numpy(), study.A.to_numpy()).sample.x, x)


def test_fitting_leaves_the_users_arrays_alone(make, study):
    arrays = [part.to_numpy(copy=True) for part in (study.X, study.y, study.A)]
    for array in arrays:
        array.flags.writeable = False
    assert make().fit(*arrays).latent_dim_ == 2
