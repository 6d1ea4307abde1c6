"""Finds the code on whose behalf the standard library acts."""

from __future__ import annotations

import sys
from types import FrameType


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def past_standard_library(frame: FrameType) -> FrameType:
    """This frame or its nearest caller that is not in the standard library, or else the outermost."""
    while package_of(frame) in sys.stdlib_module_names and frame.f_back:
        frame = frame.f_back
    return frame
