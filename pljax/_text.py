"""Strings inside pytrees."""

from typing import Any

import equinox as eqx
import numpy as np

from pljax._tracing import Array


class Text(eqx.Module):
    """A column of strings as bytes, which `jit` and saved files accept. "" stands for None."""

    utf8: Array

    @classmethod
    def of(cls, strings: Any) -> "Text":
        strings = ["" if text is None else str(text) for text in strings]
        joined = "\0".join([*strings, ""])
        if joined.count("\0") != len(strings):
            raise ValueError("names and labels must not contain the NUL character")
        return cls(np.frombuffer(joined.encode(), np.uint8))

    def array(self) -> np.ndarray:
        """An object array of str, and None for what is missing."""
        strings = np.array(np.asarray(self.utf8).tobytes().decode().split("\0")[:-1], object)
        strings[strings == ""] = None
        return strings

    def arguments(self) -> dict[str, Any]:
        return {"utf8": self.utf8}
