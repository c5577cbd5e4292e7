"""Read PNG, JPEG, TIFF, .npy and text images as lattices of spins or labels."""

import csv
import logging
import math
import os
import re
import warnings
from collections.abc import Callable, Generator
from contextlib import contextmanager
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pljax.io.thresholds import luma, row_blocks, to_labels, to_spins

MAX_PIXELS = 2**30
_MAX_STATES = 127
_ORIENTATION_TAG = 274
_NEARLY_WHITE = 0.9
_SHORTEST_NUMBERING = 10


class _Decoded(NamedTuple):
    """Grey (h, w) or RGB (h, w, 3) pixels, and what the user should know about their reading."""

    pixels: np.ndarray
    remarks: tuple[str, ...] = ()


def read_image(
    path: str | os.PathLike[str], *, threshold: float | None = None, states: int | None = None
) -> np.ndarray:
    """Read an image as a 2-D int8 array: light is +1 and dark is -1, or labels 0..states-1.

    Args:
        path: A PNG, JPEG, TIFF, .npy or ImageJ text image.
        threshold: Grey values above it, in the file's own units, become +1. By default a
            two-valued image is taken as it is and any other is split by Otsu's method.
        states: Read a label image with at most this many (2..127) distinct values, numbered
            from dark to light. Integers already within 0..states-1 are kept.

    Raises:
        OSError: The file cannot be opened.
        ValueError: The file is not one image with at least two colours.
    """
    return read_described(path, threshold=threshold, states=states)[0]


def read_described(
    path: str | os.PathLike[str], *, threshold: float | None = None, states: int | None = None
) -> tuple[np.ndarray, str]:
    """Return what `read_image` does, and a phrase such as "thresholded at 127 (Otsu)"."""
    if threshold is not None and states is not None:
        raise ValueError("give threshold (for spins) or states (for labels), not both")
    if threshold is not None and not (isinstance(threshold, Real) and math.isfinite(threshold)):
        raise ValueError(f"threshold must be a finite number, not {threshold!r}")
    if states is not None and not (isinstance(states, Integral) and 2 <= states <= _MAX_STATES):
        raise ValueError(f"states must be an integer from 2 to {_MAX_STATES}, not {states!r}")
    try:
        with warnings.catch_warnings(action="ignore"):  # decoders warn about unused metadata
            pixels, remarks = _decode(Path(path))
            if not np.isfinite([pixels.min(), pixels.max()]).all():
                raise ValueError("has NaN or infinite pixels; replace them or crop them away")
            lattice, how = to_labels(pixels, states) if states else to_spins(pixels, threshold)
    except ValueError as error:
        raise ValueError(f"{path}: {' '.join(str(error).split())}") from error
    return lattice, "; ".join((how, *remarks))


def _decode(path: Path) -> _Decoded:
    if path.is_dir():
        raise ValueError("is a directory, not an image")
    with path.open("rb") as file:
        signature = file.read(8)
    if not signature:
        raise ValueError("is empty")
    for name, prefixes, decode in (
        ("PNG", b"\x89PNG", _decode_png),
        ("JPEG", b"\xff\xd8", _decode_jpeg),
        ("TIFF", (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), _decode_tiff),
        (".npy", b"\x93NUMPY", _decode_npy),
    ):
        if signature.startswith(prefixes):
            try:
                return decode(path)
            except (_UnsupportedError, ImportError, MemoryError):
                raise
            except Exception as error:  # decoders raise a dozen types on damaged files
                raise ValueError(f"truncated or unreadable {name} file ({error})") from error
    return _decode_text(path)


class _UnsupportedError(ValueError):
    """The file is sound, but it is not one image of a kind that is read here."""


def _check_extent(pixels: int, pages: int = 1) -> None:
    if pages > 1:
        raise _UnsupportedError(f"has {pages} pages or frames; save the one you want on its own")
    if not 0 < pixels <= MAX_PIXELS:
        raise _UnsupportedError(f"has {pixels:,} pixels; an image needs from 1 to {MAX_PIXELS:,}")


@contextmanager
def _logged_errors_raise(library: str) -> Generator[None]:
    """Keep a library's log off stderr, and stop where it would carry on past damage."""
    records: list[logging.LogRecord] = []

    def withhold(record: logging.LogRecord) -> bool:
        records.append(record)
        return False

    logger = logging.getLogger(library)
    logger.addFilter(withhold)
    try:
        yield
    finally:
        logger.removeFilter(withhold)
    for record in records:
        if record.levelno >= logging.ERROR:
            raise ValueError(record.getMessage())


def _decode_png(path: Path) -> _Decoded:
    from imagecodecs import png_decode
    from PIL import Image, PngImagePlugin

    # Unlike Image.open, the plugin classes have no pixel limit that only a global can lift.
    with PngImagePlugin.PngImageFile(path) as header:
        _check_extent(header.width * header.height, header.n_frames)
        orientation = Image.Image.getexif(header).get(_ORIENTATION_TAG)  # the override decodes
    # Pillow cuts 16-bit colour to 8 bits; libpng keeps them, and expands palettes and colour keys.
    with _logged_errors_raise("imagecodecs"):
        samples = np.atleast_3d(_upright(png_decode(path.read_bytes()), orientation))
    if samples.shape[2] in (1, 3):
        return _Decoded(_without_grey_axis(samples))
    return _composite(samples[..., :-1], samples[..., -1:], np.iinfo(samples.dtype).max)


def _decode_jpeg(path: Path) -> _Decoded:
    from PIL import JpegImagePlugin

    with JpegImagePlugin.JpegImageFile(path) as image:
        _check_extent(image.width * image.height)
        pixels = np.asarray(image.convert("RGB") if image.mode == "CMYK" else image)
        # Phones append previews and depth maps to ordinary photographs, so this is no error.
        remarks = ("main picture of a multi-picture JPEG",) if "mp" in image.info else ()
        return _Decoded(_upright(pixels, image.getexif().get(_ORIENTATION_TAG)), remarks)


def _decode_tiff(path: Path) -> _Decoded:
    # Pillow cuts 16-bit colour, cannot open float64 and ignores WhiteIsZero above 8 bits.
    from tifffile import TiffFile

    with _logged_errors_raise("tifffile"), TiffFile(path) as tiff:
        pages = [page.aspage() for page in tiff.pages]
        pages = [page for page in pages if not page.is_reduced] or pages[:1]
        if not pages:
            raise ValueError("no image in it")
        page = pages[0]
        # ImageJ describes only the first slice of a large stack as a page.
        slices = (tiff.imagej_metadata or {}).get("images", 1)
        _check_extent(page.imagelength * page.imagewidth, max(len(pages), slices, page.imagedepth))
        if max(np.add(page.dataoffsets, page.databytecounts)) > tiff.filehandle.size:
            raise ValueError("its pixels run past the end of the file")
        planes = page.asarray().reshape(page.shaped)[:, 0]
        samples = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
        return _tiff_colours(_upright(samples, page.tags.valueof(_ORIENTATION_TAG)), page)


def _tiff_colours(samples: np.ndarray, page: Any) -> _Decoded:
    """Interpret (h, w, samples) as the page's tags say."""
    from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

    if samples.dtype.kind not in "buif":
        raise _UnsupportedError(f"holds {samples.dtype} values, not real numbers")
    if samples.dtype == bool:
        samples, white = _numeric(samples), 255
    else:
        white = 1 if samples.dtype.kind == "f" else 2**page.bitspersample - 1
    premultiplied = page.extrasamples[-1:] == (EXTRASAMPLE.ASSOCALPHA,)
    has_alpha = premultiplied or page.extrasamples[-1:] == (EXTRASAMPLE.UNASSALPHA,)
    colour = samples[..., :-1] if has_alpha else samples
    match page.photometric, colour.shape[2]:
        case (PHOTOMETRIC.MINISBLACK, 1) | (PHOTOMETRIC.RGB, 3):
            pass
        case PHOTOMETRIC.YCBCR, 3 if page.compression == COMPRESSION.JPEG:
            pass  # the JPEG decoder returns RGB
        case PHOTOMETRIC.RGB, bands if bands > 3 and not has_alpha:
            return _Decoded(colour[..., :3], (f"red, green and blue of {bands} bands",))
        case PHOTOMETRIC.MINISWHITE, 1:
            colour = {"u": white, "i": -1, "f": 0}[colour.dtype.kind] - colour
        case PHOTOMETRIC.PALETTE, 1:
            # Entries have 16 bits, though some writers fill only the low 8.
            palette = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
            colour = palette.astype(np.uint8)[colour[..., 0] & white]
        case PHOTOMETRIC.SEPARATED, 4:
            paper = (white - colour[..., 3:]) / np.float32(white)
            colour = ((white - colour[..., :3]) * paper).astype(colour.dtype)
        case photometric, bands:
            raise _UnsupportedError(
                f"has {bands} bands of kind {getattr(photometric, 'name', photometric)}; "
                "save one band, or convert it to grey or RGB"
            )
    if has_alpha:
        return _composite(colour, samples[..., -1:], white, premultiplied)
    return _Decoded(_without_grey_axis(colour))


def _decode_npy(path: Path) -> _Decoded:
    array = np.load(path, mmap_mode="r", allow_pickle=False)  # mapped: nothing is read yet
    is_rgb = array.shape[2:] == (3,)
    pixels = array if is_rgb or array.ndim == 2 else array.squeeze()
    if not is_rgb and pixels.ndim != 2:
        raise _UnsupportedError(f"has shape {array.shape}, not (h, w) or (h, w, 3)")
    if pixels.dtype.kind not in "buif":
        raise _UnsupportedError(f"holds {pixels.dtype} values, not real numbers")
    _check_extent(pixels.shape[0] * pixels.shape[1])
    return _Decoded(_numeric(np.asarray(pixels)))


def _numeric(pixels: np.ndarray) -> np.ndarray:
    """Give 1-bit images the values 0 and 255 that they have in a PNG."""
    return pixels * np.uint8(255) if pixels.dtype == bool else pixels


def _without_grey_axis(colour: np.ndarray) -> np.ndarray:
    return colour[..., 0] if colour.shape[2] == 1 else colour


def _upright(pixels: np.ndarray, orientation: int | None) -> np.ndarray:
    """Turn pixels as a viewer does, given the EXIF or TIFF orientation."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return pixels[::-1] if orientation in (3, 4, 7, 8) else pixels


def _composite(
    colour: np.ndarray, alpha: np.ndarray, white: int, premultiplied: bool = False
) -> _Decoded:
    """Lay an image on white, or on black if all of it would vanish on white."""
    if alpha.min() == white:
        return _Decoded(_without_grey_axis(colour))

    def on_background(rows: slice, background: int) -> np.ndarray:
        opacity = alpha[rows] / white
        return colour[rows] * (1.0 if premultiplied else opacity) + background * (1 - opacity)

    blocks = row_blocks(colour)
    vanishes = all(
        np.all(luma(on_background(rows, 0)) >= _NEARLY_WHITE * alpha[rows, :, 0]) for rows in blocks
    )
    flat = np.empty(colour.shape, colour.dtype)
    for rows in blocks:
        mixed = on_background(rows, 0 if vanishes else white)
        flat[rows] = mixed if flat.dtype.kind == "f" else np.rint(mixed).clip(max=white)
    return _Decoded(_without_grey_axis(flat), (f"laid on {'black' if vanishes else 'white'}",))


def _decode_text(path: Path) -> _Decoded:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        if "\0" in file.read(4096):
            raise ValueError("is not a PNG, JPEG, TIFF, .npy or UTF-8 text image")
        file.seek(0)
        stripped = ((number, line.strip(" \t\n,;\x1a")) for number, line in enumerate(file, 1))
        lines = {number: line for number, line in stripped if line and not line.startswith("# ")}
    if not any(re.search(r"\d", line) for line in lines.values()):
        raise ValueError("is not a PNG, JPEG, TIFF or .npy file, and holds no numbers")
    typical = list(lines.values())[len(lines) // 2]
    separator = next((s for s in "\t;" if s in typical), None)
    separator = separator or (" " if re.search(r'[\d"] +[-+.\d"]', typical) else ",")

    def split(line: str) -> list[str]:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))

    try:
        width = len(split(typical))
        remarks = ()
        # A line as wide as the image is never a title: it may be a row with a bad first pixel.
        for number, line in list(lines.items()):
            if re.match(r'"?[-+.]*\d', line) or len(split(line)) == width:
                break
            del lines[number]
            remarks = ("title skipped",)
        _check_extent(len(lines) * width)
        _check_decimal_marks(lines, split)
        pixels = np.array([_parse_row(split(line), n, width) for n, line in lines.items()])
    except csv.Error as error:
        raise ValueError(f"is not a table of numbers ({error})") from error
    _check_not_numbered(pixels)
    return _Decoded(pixels, remarks)


def _parse_row(cells: list[str], line_number: int, width: int) -> np.ndarray:
    if len(cells) != width:
        raise ValueError(f"line {line_number} has {len(cells)} values where others have {width}")
    row = []
    for cell in cells:
        try:
            row.append(float(cell.replace(",", ".")))
        except ValueError:
            raise ValueError(f"line {line_number}: {cell[:40]!r} is not a number") from None
    return np.array(row)


def _check_decimal_marks(lines: dict[int, str], split: Callable[[str], list[str]]) -> None:
    """Refuse 1,234 beside 987: which of the two is lighter depends on the writer's locale."""

    def cells() -> Generator[tuple[int, str]]:
        for number, line in lines.items():
            yield from ((number, cell.strip()) for cell in split(line))

    for mark in ",.":
        grouped = re.compile(rf"[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}")
        if (
            any(mark in "".join(split(line)) for line in lines.values() if mark in line)
            and all(grouped.fullmatch(cell) for _, cell in cells() if mark in cell)
            and any(mark not in cell for _, cell in cells())
        ):
            number, cell = next((number, cell) for number, cell in cells() if mark in cell)
            raise ValueError(
                f"line {number}: {cell} may be a decimal or have a thousands separator; "
                "save it without thousands separators, or with four decimals"
            )


def _check_not_numbered(pixels: np.ndarray) -> None:
    """Refuse the row and column numbers that data frames write, which would pass for pixels."""
    for name, grid in (("row", pixels), ("column", pixels.T)):
        counts_up = np.all(np.diff(grid[:2]) == 1, axis=1).tolist()
        if grid.shape[1] >= _SHORTEST_NUMBERING and grid[0, 0] in (0, 1) and counts_up == [1, 0]:
            raise ValueError(
                f"its first {name} counts up like a numbering; remove it, or save it as .npy"
            )
