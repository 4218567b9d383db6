import zlib

import imagecodecs
import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps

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


def test_ids_that_differ_only_as_text_stay_apart(saved):
    main = pd.DataFrame({"id": ["1.10", "1.1", "NA", "01", "x"]})
    path = saved("id,g\nx,5\n1,9\n01,4\n1.1,2\n1.10,1\nNA,3\n")
    assert list(read_features(main, feature_file=path, id_column="id")["g"]) == [1, 2, 3, 4, 5]


def test_samples_as_columns_with_numbers_for_ids(saved):
    path = saved("gene,17,3,9\ng1,5,6,20\ng2,30,1,2\ng3,12,8,9\n")
    features = read_features(pd.DataFrame({"id": [3, 9, 17]}), feature_file=path, id_column="id")
    assert list(features["g1"]) == [6, 20, 5]


def tiff(pixels, **options):
    return imagecodecs.tiff_encode(np.ascontiguousarray(pixels), photometric="rgb", **options)


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("a.png", imagecodecs.png_encode),
        ("a.png", lambda x: imagecodecs.png_encode(np.dstack([x, x[..., 0]]))),
        ("a.tif", lambda x: tiff(x, compression="lzw")),
        ("a.tif", lambda x: tiff(x.transpose(2, 0, 1), planarconfig="separate")),
    ],
)
def test_sixteen_bit_colour_is_read_whole(name, encode, rng, saved):
    pixels = rng.integers(1 << 16, size=(4, 6, 3), dtype=np.uint16)
    images = read_images([saved(bytes(encode(pixels)), name)])
    np.testing.assert_array_equal(images[0], pixels.transpose(2, 0, 1))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_turned_images_come_upright(orientation, rng, tmp_path, saved):
    pixels, exif = rng.integers(256, size=(4, 6), dtype=np.uint8), Image.Exif()
    exif[274] = orientation
    for name in ("grey.png", "grey.tif"):
        Image.fromarray(pixels).save(tmp_path / name, exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "grey.png")))
    np.testing.assert_array_equal(read_images([tmp_path / "grey.tif"])[0, 0], upright)
    deep = imagecodecs.png_encode(np.dstack([pixels.astype(np.uint16)] * 3))
    chunk = b"eXIf" + exif.tobytes().removeprefix(b"Exif\0\0")
    chunk = (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
    path = saved(deep[:33] + chunk + deep[33:], "deep.png")  # after the header chunk
    np.testing.assert_array_equal(read_images([path])[0, 1], upright)


def test_mixed_bit_depths_are_refused(tmp_path):
    for name, dtype in (("a.png", np.uint8), ("b.png", np.uint16)):
        Image.fromarray(np.ones((4, 4), dtype)).save(tmp_path / name)
    with pytest.raises(InputError, match=r"b\.png.*16-bit, and the first is.*8-bit"):
        read_images(["a.png", "b.png"], tmp_path)


def test_images_beside_a_table_at_a_url(bucket):
    pixels = np.arange(12, dtype=np.uint8).reshape(3, 4)
    (bucket / "photos/a.png").write_bytes(imagecodecs.png_encode(pixels))
    np.testing.assert_array_equal(read_images(["photos/a.png"], bucket)[0, 0], pixels)
