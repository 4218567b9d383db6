import numpy as np
import pandas as pd
import pytest
from PIL import Image

from latentiv.errors import InputError
from latentiv.files import read_features, read_images

MAIN = pd.DataFrame({"Sample": ["s2", "s1", "s3"], "y": [1, 2, 3]}, index=[2, 3, 4])
JOINED = {"g1": [2.0, 1.0, 3.0], "g2": [20.0, 10.0, 30.0]}


@pytest.mark.parametrize(
    "content",
    [
        "g1,g2,sample\n1,10,s1\n2,20,s2\n9,90,s9\n3,30,s3\n",
        ",g1,g2\ns1,1,10\ns2,2,20\ns3,3,30\n",
        "gene,s3,s1,s9,s2\ng1,3,1,9,2\ng2,30,10,90,20\n",
        "s3\ts1\ts2\ng1\t3\t1\t2\ng2\t30\t10\t20\n",
    ],
)
def test_a_feature_table_is_joined_by_id_in_either_orientation(content, saved):
    features = read_features(MAIN, feature_file=saved(content), id_column="sample")
    assert features.to_dict("list") == JOINED
    assert list(features.index) == [2, 3, 4]


def test_numeric_ids_match_names_written_as_text(saved):
    path = saved("gene,001,2\ng1,5,6\ng2,7,9\n")
    features = read_features(pd.DataFrame({"id": [2, 1, 2]}), feature_file=path, id_column="id")
    assert list(features["g1"]) == [6, 5, 6]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sample,g\ns1,1\ns2,2\n", "lacks 1 of the ids.*'s3' in row 4"),
        ("sample,g\ns1,1\ns2,2\ns3,3\ns1,4\n", "'s1' more than once"),
        ("sample,g\ns3,1\ns2,low\ns1,3\n", "'g' has 'low' in row 3"),
        ("gene,s1,s2,s3\ng,1,2,3\ng,4,5,6\n", "Row 3 .* name of its own"),
    ],
)
def test_a_faulty_join_is_refused(content, message, saved):
    with pytest.raises(InputError, match=message):
        read_features(MAIN, feature_file=saved(content), id_column="sample")


def test_an_array_follows_the_rows_and_is_never_unpickled(tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, np.arange(6.0).reshape(3, 2))
    assert read_features(MAIN, feature_file=path).tolist() == [[0, 1], [2, 3], [4, 5]]
    np.save(path, np.zeros((2, 3)))
    with pytest.raises(InputError, match="the table has 3 rows"):
        read_features(MAIN, feature_file=path)
    np.save(path, np.array([{}, {}, {}]))
    with pytest.raises(InputError, match="not a NumPy array of numbers"):
        read_features(MAIN, feature_file=path)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((2, 4, 6), np.uint8), ((2, 4, 6), np.uint16), ((2, 4, 6, 3), np.uint8)]
)
def test_a_column_of_paths_gives_the_images_own_values(shape, dtype, tmp_path):
    pixels = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=shape, dtype=dtype)
    for name, image in zip(["a.png", "b.PNG"], pixels, strict=True):
        Image.fromarray(image).save(tmp_path / name)
    images = read_features(pd.DataFrame({"photo": ["a.png", "b.PNG"]}), ["photo"], folder=tmp_path)
    np.testing.assert_array_equal(images, np.moveaxis(pixels.reshape(2, 4, 6, -1), -1, 1))


@pytest.mark.parametrize(
    ("size", "message"),
    [((5, 4), "row 1.*5 x 4 in grey"), ((2000, 4), "the limit is"), (None, "image in row 1")],
)
def test_an_odd_or_absent_image_is_named(size, message, tmp_path):
    Image.new("L", (4, 4)).save(tmp_path / "a.png")
    if size:
        Image.new("L", size).save(tmp_path / "b.png")
    with pytest.raises(InputError, match=message):
        read_images(["a.png", "b.png"], tmp_path)
