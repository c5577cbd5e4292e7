"""From pixels, grey (h, w) or RGB (h, w, 3), to spins or labels."""

import math

import numpy as np

_LUMA_PER_MILLE = np.array([299.0, 587.0, 114.0])  # ITU-R BT.601
_BLOCK_PIXELS = 2**17
_MAX_HISTOGRAM_LEVELS = 2**20
_MAX_OUTLIER_SHARE = 0.001


def to_spins(pixels: np.ndarray, threshold: float | None) -> tuple[np.ndarray, str]:
    """Return +1 for light pixels and -1 for dark ones, and a phrase that says how."""
    if threshold is None and (colours := _few_colours(pixels, 2)) is not None:
        return _signs(_has_colour(pixels, colours[1])), "two-valued, taken as it is"
    grey = pixels if pixels.ndim == 2 else _to_grey(pixels)
    darkest, lightest = grey.min(), grey.max()
    if darkest == lightest:
        raise ValueError(f"every pixel has the grey value {darkest!s}, so no threshold splits it")
    cut, method = _otsu(grey) if threshold is None else (threshold, "")
    light = grey > cut
    if light.all() or not light.any():
        raise ValueError(
            f"threshold {cut!s} leaves one colour; grey values run from {darkest!s} to {lightest!s}"
        )
    return _signs(light), f"thresholded at {cut!s}{method}"


def to_labels(pixels: np.ndarray, states: int) -> tuple[np.ndarray, str]:
    """Return labels within 0..states-1, and a phrase that says how they were assigned."""
    colours = _few_colours(pixels, states)
    if colours is None:
        count = _count_colours(pixels)
        raise ValueError(f"has {count} distinct values, more than states={states}")
    values = colours[:, 0]
    if np.all(colours == values[:, None]) and np.isin(values, np.arange(states)).all():
        labels = np.atleast_3d(pixels)[..., 0].astype(np.int8, order="C")
        return labels, f"{len(colours)} labels, taken as they are"
    labels = np.zeros(pixels.shape[:2], np.int8)
    for label, colour in enumerate(colours[1:], start=1):
        labels += _has_colour(pixels, colour) * np.int8(label)
    return labels, f"{len(colours)} values, labelled from dark to light"


def luma(colours: np.ndarray) -> np.ndarray:
    """Return the lightness of colours whose last axis holds one channel or three."""
    return colours[..., 0] if colours.shape[-1] == 1 else colours @ _LUMA_PER_MILLE / 1000


def row_blocks(pixels: np.ndarray) -> list[slice]:
    """Split the rows, so that 64-bit intermediates stay small however large the image is."""
    step = max(1, _BLOCK_PIXELS // pixels.shape[1])
    return [slice(start, start + step) for start in range(0, len(pixels), step)]


def _signs(light: np.ndarray) -> np.ndarray:
    spins = np.ascontiguousarray(light).view(np.int8)
    spins += spins
    spins -= 1
    return spins


def _has_colour(pixels: np.ndarray, colour: np.ndarray) -> np.ndarray:
    channels = np.atleast_3d(pixels)
    same = channels[..., 0] == colour[0]
    for channel in range(1, len(colour)):
        same &= channels[..., channel] == colour[channel]
    return same


def _few_colours(pixels: np.ndarray, limit: int) -> np.ndarray | None:
    """Return the distinct colours as rows, darkest first, or None if there are over `limit`."""
    colours = []
    for rows in row_blocks(pixels):
        block = np.atleast_3d(pixels[rows])
        seen = np.zeros(block.shape[:2], bool)
        for colour in colours:
            seen |= _has_colour(block, colour)
        while not seen.all():
            if len(colours) == limit:
                return None
            colours.append(block[np.unravel_index(seen.argmin(), seen.shape)])
            seen |= _has_colour(block, colours[-1])
    if len(colours) == 1:
        raise ValueError("has only one colour")
    return np.array(sorted(colours, key=lambda colour: (float(luma(colour)), *colour)))


def _count_colours(pixels: np.ndarray) -> int:
    if pixels.ndim == 2:
        return len(_histogram(pixels)[0] if _is_narrow(pixels) else np.unique(pixels))
    if _is_narrow(pixels):  # numbers sort far faster than rows
        return len(np.unique(pixels @ np.array([1 << 32, 1 << 16, 1])))
    return len(np.unique(pixels.reshape(-1, 3), axis=0))


def _to_grey(pixels: np.ndarray) -> np.ndarray:
    grey = np.empty(pixels.shape[:2], pixels.dtype)
    for rows in row_blocks(pixels):
        lightness = luma(pixels[rows])
        grey[rows] = lightness if grey.dtype.kind == "f" else np.rint(lightness)
    return grey


def _is_narrow(pixels: np.ndarray) -> bool:
    return pixels.dtype.kind in "iu" and pixels.itemsize <= 2


def _histogram(grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the grey levels that occur, in increasing order, and their frequencies."""
    if _is_narrow(grey):
        limits = np.iinfo(grey.dtype)
        levels = np.arange(limits.min, limits.max + 1)
        counts = np.zeros_like(levels)
        for rows in row_blocks(grey):
            bins = np.subtract(grey[rows], limits.min, dtype=np.intp)
            counts += np.bincount(bins.ravel(), minlength=len(levels))
        return levels[counts > 0], counts[counts > 0]
    # Evenly spaced ranks, since one outlier would squeeze all the rest into one equal-width bin.
    ranks = np.linspace(0, grey.size - 1, min(grey.size, _MAX_HISTOGRAM_LEVELS)).round()
    return np.unique(np.sort(grey, axis=None)[ranks.astype(np.intp)], return_counts=True)


def _inliers(levels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Mask out hot pixels and no-data codes, to which Otsu would give a class of their own."""
    cumulative = counts.cumsum()
    tail = math.ceil(_MAX_OUTLIER_SHARE * cumulative[-1])
    low, high = levels[cumulative.searchsorted([tail + 1, cumulative[-1] - tail])].astype(float)
    if low >= high or np.isin(levels, np.arange(256)).all():  # 8 bits leave no room for outliers
        return np.ones(len(levels), bool)
    return (levels >= low - (high - low)) & (levels <= high + (high - low))


def _otsu(grey: np.ndarray) -> tuple[float, str]:
    """Return the threshold of greatest between-class variance (Otsu 1979), and a remark."""
    levels, counts = _histogram(grey)
    inliers = _inliers(levels, counts)
    levels, counts = levels[inliers], counts[inliers]
    values = levels.astype(float)
    values = (values - values[0]) / (values[-1] - values[0])
    shares = counts / counts.sum()
    dark_share = shares.cumsum()[:-1]
    dark_moment = (shares * (values - shares @ values)).cumsum()[:-1]
    split = np.argmax(dark_moment**2 / (dark_share * (1 - dark_share)))
    below, above = levels[split : split + 2]
    middle = below / 2 + above / 2 if grey.dtype.kind == "f" else (int(below) + int(above)) // 2
    remark = " (Otsu)" if inliers.all() else " (Otsu, ignoring outliers)"
    return (middle if middle < above else below), remark  # adjacent floats have no middle
