import json
import struct
import subprocess
import sys
import tracemalloc
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageOps

from pljax.io.images import read_described, read_image

pytestmark = pytest.mark.filterwarnings("error")

LIGHT = np.random.default_rng(0).random((24, 37)) < 0.4
SPINS = np.where(LIGHT, 1, -1).astype(np.int8)
TIED = (0, 31, 0), (1, 0, 157)  # of exactly equal luma


def paint(dark, light, dtype="u1"):
    return np.array([dark, light], dtype)[LIGHT.astype(int)]


def assert_reads(path, expected=SPINS, **options):
    lattice, phrase = read_described(path, **options)
    np.testing.assert_array_equal(lattice, np.asarray(expected, np.int8), strict=True)
    assert lattice.flags.c_contiguous and lattice.flags.writeable
    return phrase


@pytest.fixture
def save(tmp_path):
    def save(name, content, **options):
        path = tmp_path / name
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        elif isinstance(content, Image.Image):
            content.save(path, **options)
        elif path.suffix == ".tif":
            tifffile.imwrite(path, content, **options)
        elif path.suffix == ".png":
            path.write_bytes(imagecodecs.png_encode(content))
        else:
            np.save(path, content)
        return path

    return save


@pytest.fixture
def assert_refused(capfd, caplog):
    def assert_refused(path, cause, **options):
        with pytest.raises(ValueError, match=cause) as caught:
            read_image(path, **options)
        assert str(caught.value).startswith(f"{path}: ") and "\n" not in str(caught.value)
        assert capfd.readouterr().err == "" and not caplog.records

    return assert_refused


def test_reference_images_have_their_statistics(reference):
    for case in json.loads((reference / "lattice" / "cases.json").read_text()):
        x = read_image(reference / "lattice" / case["file"])
        assert list(x.shape) == case["shape"]
        assert x.sum() == case["spin_sum"]
        assert (x[1:] * x[:-1]).sum() + (x[:, 1:] * x[:, :-1]).sum() == case["bond_sum"]


@pytest.mark.parametrize("mode", ["1", "L", "P", "LA", "RGB", "RGBA"])
@pytest.mark.parametrize("name", ["a.png", "a.TIF"])
def test_two_valued_images_are_taken_as_they_are(save, name, mode):
    path = save(name, Image.fromarray(LIGHT).convert(mode))
    assert assert_reads(path) == "two-valued, taken as it is"


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.npy"])
@pytest.mark.parametrize(
    "pixels", [paint(256, 257, "u2"), paint((1, 2, 3), (1, 2, 4), "u2"), paint(*TIED)]
)
def test_colours_that_barely_differ_stay_distinct(save, name, pixels):
    assert_reads(save(name, pixels))


@pytest.mark.parametrize("name", ["a.tif", "a.npy"])
@pytest.mark.parametrize(
    "pixels",
    [
        LIGHT,
        SPINS,
        np.asfortranarray(SPINS),
        paint(255, 256, ">u2"),
        paint(1, 2**32 - 1, "u4"),
        paint(-(2**31), 5, ">i4"),
        paint(-0.5, 0.25, ">f4"),
        paint(1, 1 + 1e-12, "f8"),
    ],
)
def test_number_types(save, name, pixels):
    assert_reads(save(name, pixels, photometric="minisblack"))


@pytest.mark.parametrize("dtype", ["?", "u1", "u2", "i2", "f4"])
def test_white_is_zero(save, dtype):
    assert_reads(save("a.tif", paint(1, 0, dtype), photometric="miniswhite"))


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("1", "group4"), ("L", "tiff_lzw"), ("CMYK", "packbits"), ("RGB", "jpeg"), ("YCbCr", "jpeg")],
)
def test_compressed_tiff(save, mode, compression):
    assert_reads(save("a.tiff", Image.fromarray(LIGHT).convert(mode), compression=compression))


def test_planar_tiled_bigtiff(save):
    planes = np.moveaxis(paint((20, 57, 100), (255, 0, 0)), 2, 0)
    options = {"photometric": "rgb", "planarconfig": "separate", "tile": (16, 16), "bigtiff": True}
    assert_reads(save("a.tif", planes, **options))


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_jpeg_noise_is_thresholded_away(save, mode):
    assert "(Otsu)" in assert_reads(save("a.jpg", Image.fromarray(LIGHT).convert(mode)))


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_palettes_go_by_colour(save, name):
    indices = paint(1, 0)
    indices[0, LIGHT[0]] = 2
    image = Image.fromarray(indices)
    image.putpalette([255, 255, 0, 0, 0, 90, 255, 255, 0])
    assert assert_reads(save(name, image)) == "two-valued, taken as it is"
    assert_reads(save(name, image), threshold=128)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize(
    ("pixels", "background"),
    [
        (paint((0, 0, 0, 255), (0, 0, 0, 0)), "white"),
        (paint((255, 255, 255, 0), (255, 255, 255, 255)), "black"),
        (paint((0, 0, 0, 0), (250, 250, 250, 128)), "black"),
        (paint((300, 0, 0, 65535), (0, 0, 0, 0), "u2"), "white"),
    ],
)
def test_shapes_on_a_transparent_background(save, name, pixels, background):
    assert assert_reads(save(name, pixels)) == f"two-valued, taken as it is; laid on {background}"


def test_other_kinds_of_transparency(save):
    assert_reads(save("key.png", Image.fromarray(paint(90, 0)), transparency=0))
    premultiplied = paint((0, 0, 0, 0), (128, 128, 128, 128))
    assert_reads(save("a.tif", premultiplied, extrasamples=["assocalpha"]), threshold=127)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_that_of_a_viewer(save, name, orientation):
    image = Image.fromarray(paint(0, 255))
    image.getexif()[274] = orientation
    shown = np.asarray(ImageOps.exif_transpose(image))
    assert_reads(save(name, image, exif=image.getexif()), np.where(shown, 1, -1))


def test_pages_are_never_dropped_silently(save, assert_refused):
    first, second = Image.fromarray(paint(0, 255)), Image.fromarray(paint(255, 0))
    pages = {"save_all": True, "append_images": [second]}
    assert_refused(save("a.png", first, **pages), "2 pages")
    assert_refused(save("a.tif", first, **pages), "2 pages")
    assert_refused(save("b.tif", np.stack([paint(0, 1)] * 5), imagej=True, truncate=True), "5 pag")
    assert "main picture" in assert_reads(save("a.mpo", first, **pages))


def test_tiff_overviews_are_not_pages(save):
    path = save("a.tif", SPINS)
    tifffile.imwrite(path, SPINS[::2, ::2], append=True, subfiletype=1)
    assert_reads(path)


def test_threshold_is_strict_and_in_the_files_units(save):
    path = save("a.png", np.array([[0, 1000, 1001, 65535]], "u2"))
    assert assert_reads(path, [[-1, -1, 1, 1]], threshold=1000) == "thresholded at 1000"
    assert_reads(save("a.npy", np.array([[0, 0.1, 0.2]], "f4")), [[-1, -1, 1]], threshold=0.1)
    primaries = save("rgb.png", 255 * np.eye(3, dtype="u1")[None])  # luma 76, 150 and 29
    assert_reads(primaries, [[1, 1, -1]], threshold=75)
    assert_reads(primaries, [[-1, 1, -1]], threshold=76)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    grey=arrays("u1", st.tuples(st.integers(1, 6), st.integers(2, 6))),
    dtype=st.sampled_from(["u1", "i2", "i8", "f4"]),
)
def test_otsu_minimises_the_variance_within_classes(tmp_path_factory, grey, dtype):
    levels = np.unique(grey)
    assume(len(levels) > 1)
    path = tmp_path_factory.getbasetemp() / "otsu.npy"
    np.save(path, grey.astype(dtype))

    def scatter(light):
        return sum(part.var() * part.size for part in (grey[light], grey[~light]))

    light = read_image(path) == 1
    assert grey[light].min() > grey[~light].max()
    assert scatter(light) == pytest.approx(min(scatter(grey > level) for level in levels[:-1]))


@pytest.mark.parametrize(
    ("dtype", "outlier", "tiles"),
    [("u2", 65535, 1), ("i2", -32768, 1), ("f4", -3.4e38, 40), ("f8", 1e300, 1)],
)
def test_otsu_withstands_outliers(save, dtype, outlier, tiles):
    expected = np.tile(SPINS, (tiles, tiles))
    noise = np.random.default_rng(1).uniform(-8, 8, expected.shape)
    grey = (1000 + 20.0 * expected + noise).astype(dtype)
    grey[0, 0], expected[0, 0] = outlier, np.sign(outlier)
    path = save("a.tif", grey)
    phrase = assert_reads(path, expected)
    assert phrase.endswith("(Otsu, ignoring outliers)")
    assert_reads(path, expected, threshold=float(phrase.split()[2]))


@pytest.mark.parametrize(
    ("values", "states", "labels"),
    [
        (np.array([200, 0, 90], "u1"), 3, [2, 0, 1]),
        (np.array([4, 0, 2], "u1"), 5, [4, 0, 2]),
        (np.array([4.0, 0.0, 2.0]), 5, [4, 0, 2]),
        (np.array([3, 1, 2]), 3, [2, 0, 1]),
        (np.array([0.5, 0, 2]), 3, [1, 0, 2]),
        (np.array([1, -1]), 2, [1, 0]),
        (np.array([(3, 3, 3), (1, 1, 1)], "u1"), 4, [3, 1]),
        (np.array([(170, 0, 0), TIED[1], (0, 255, 0), TIED[0]], "u1"), 4, [2, 1, 3, 0]),
        (np.arange(127) * 2, 127, range(127)),
    ],
)
def test_labels(save, values, states, labels):
    assert_reads(save("a.npy", values[None]), [labels], states=states)


def test_a_colour_that_first_appears_in_the_last_row_counts(save):
    labels = np.zeros((600, 600), "u1")
    labels[0, 0], labels[-1, -1] = 2, 1
    assert_reads(save("a.npy", labels * 100), labels, states=3)


@pytest.mark.parametrize("shape", [(1, 12), (1, 12, 3)])
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_too_many_labels_are_counted(save, assert_refused, shape, dtype):
    path = save("a.npy", np.arange(np.prod(shape), dtype=dtype).reshape(shape))
    assert_refused(path, "12 distinct values, more than states=3", states=3)


@pytest.mark.parametrize(
    "text",
    [
        "0\t2.5\t0\n2.5\t2.5\t0\n",
        "\ufeff0,2.5,0,\r\n,,,\r\n2.5, 2.5, 0,\r\n\r\n",
        "Sample 3, day 2;;\n\n0;2,5;0\n2,5;2,5;0",
        "Slice 1 of 20\n  0  2,5   0\n2,5  2,5   0\n",
        '# a comment\r"0","2.5e0","0"\r"2.5","2.5","0"\r',
    ],
)
def test_text_as_people_save_it(save, text):
    assert_reads(save("A.TXT", text), [[-1, 1, -1], [1, 1, -1]], threshold=2.4)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (" \n\n", "no numbers"),
        ("0\t1\t0\n1\t0\t1\n1\t0", "line 3 has 2 values where others have 3"),
        ("0\t1\t0\n1\t\t1\n", "line 2: '' is not a number"),
        ("x\t1\t0\n1\t0\t1\n", "line 1: 'x' is not a number"),
        ("987\t1,234\n12\t5\n", "line 1: 1,234 may be a decimal"),
        ("987\t5\n12\t1.234\n", "line 2: 1.234 may be a decimal"),
        ('987,5\n12,"1,234"\n', "line 2: 1,234 may be a decimal"),
        ("#REF!\t1\n1\t0\n0\t1\n", "line 1: '#REF!' is not a number"),
        ("0,1,2,3,4,5,6,7,8,9\n0,1,1,0,0,1,0,1,1,0\n", "first row counts up"),
        ("".join(f"{row},0,1\n" for row in range(1, 11)), "first column counts up"),
        ("0\tNaN\n1\t0\n", "NaN"),
        ("0\t1\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_bad_text_is_refused(save, assert_refused, content, cause):
    assert_refused(save("a.txt", content), cause)


@pytest.mark.parametrize(
    ("array", "options", "cause"),
    [
        (np.ones((3, 3)), {}, "only one colour"),
        (np.ones((3, 3)), {"states": 2}, "only one colour"),
        (np.ones((3, 3)), {"threshold": 1}, "every pixel has the grey value 1"),
        (np.eye(3), {"threshold": 1}, "leaves one colour; grey values run from 0.0 to 1.0"),
        (np.array([[0, np.inf]]), {}, "infinite"),
        (np.zeros((0, 4)), {}, "0 pixels"),
        (np.zeros((2, 5, 5)), {}, r"shape \(2, 5, 5\)"),
        (np.eye(2, dtype=complex), {}, "complex128"),
        (np.eye(2, dtype=object), {}, "objects"),
    ],
)
def test_bad_arrays_are_refused(save, assert_refused, array, options, cause):
    assert_refused(save("a.npy", array), cause, **options)


def test_a_stack_of_one_is_an_image(save):
    assert_reads(save("a.npy", SPINS[None]))


def test_multiband_tiff_is_read_only_if_it_names_its_colours(save, assert_refused):
    infrared = paint((1, 1, 1, 9), (2, 2, 2, 0))
    assert "of 4 bands" in assert_reads(save("a.tif", infrared, extrasamples=["unspecified"]))
    bands = np.zeros((4, 4, 6), "u2")
    assert_refused(save("a.tif", bands, photometric="minisblack", planarconfig="contig"), "6 bands")


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "lzw.tif", "a.npy"])
@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_truncated_files_are_refused(save, assert_refused, name, share):
    grey = np.random.default_rng(2).integers(256, size=(40, 40), dtype="u1")
    options = {"compression": "tiff_lzw"} if name == "lzw.tif" else {}
    whole = save(name, grey if name == "a.npy" else Image.fromarray(grey), **options).read_bytes()
    assert_refused(save(name, whole[: int(share * len(whole))]), "truncated")


def test_missing_files_and_directories(tmp_path, assert_refused):
    with pytest.raises(FileNotFoundError, match=r"absent\.png"):
        read_image(tmp_path / "absent.png")
    assert_refused(tmp_path, "is a directory")


@pytest.mark.parametrize(
    "options",
    [{"threshold": 1, "states": 2}, {"threshold": np.nan}, *({"states": q} for q in (1, 128, 2.5))],
)
def test_invalid_arguments_raise_before_reading(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        read_image("absent.png", **options)


def test_the_pixel_limit_is_checked_from_the_header(save, assert_refused):
    png = bytearray(save("a.png", paint(0, 255)).read_bytes())
    png[16:24] = struct.pack(">II", 2**15, 2**15 + 1)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    assert_refused(save("a.png", bytes(png)), "1,073,774,592 pixels")


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_pillows_limit_neither_applies_nor_changes(save, monkeypatch, name):
    path = save(name, Image.fromarray(paint(0, 255)))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert_reads(path)
    assert Image.MAX_IMAGE_PIXELS == 10


def test_thresholding_makes_no_wide_copy(save):
    grey = np.resize(np.arange(251, dtype="u1"), (2000, 2000))
    path = save("a.png", grey)
    tracemalloc.start()
    read_image(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * grey.size


def test_decoders_are_imported_only_when_used():
    decoders = {"PIL", "tifffile", "imagecodecs"}
    code = f"import sys, pljax.io.images; sys.exit(bool({decoders} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
