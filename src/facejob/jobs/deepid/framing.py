"""Whether faces still need cropping, judged by how much of its image a detected face fills."""

import statistics
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from facejob.jobs.common.images import UnreadableImage, read_rgb

_SAMPLE = 24
_SIDE, _BORDER = 96, 24  # The detector needs some room around a face.
# A face is about 0.45 of a YouTube Faces frame, and the centre crop keeps 0.5.
_MOST_SHARE_TO_CROP = 0.6


def choose_crop(paths: Sequence[Path], *, in_videos: bool) -> tuple[Literal["centre", "none"], str]:
    """The crop, and the reason for it."""
    from skimage.data import lbp_frontal_face_cascade_filename
    from skimage.feature import Cascade

    detector, shares = Cascade(lbp_frontal_face_cascade_filename()), []
    sample = paths[:: max(1, len(paths) // _SAMPLE)][:_SAMPLE]
    for path in sample:
        with suppress(UnreadableImage):
            grey = read_rgb(path).convert("L")
            grey = grey.resize([round(_SIDE * side / min(grey.size)) for side in grey.size], Image.Resampling.BILINEAR)
            padded = np.pad(np.asarray(grey), _BORDER, "edge")
            faces = detector.detect_multi_scale(padded, 1.15, 1, (30, 30), (_SIDE + _BORDER,) * 2)
            shares += [max(face["width"] for face in faces) / _SIDE] if faces else []
    if len(shares) <= len(sample) // 4:
        if in_videos:
            return "centre", "few faces were detected, and the folders are laid out as YouTube Faces is"
        return "none", "few faces were detected"
    share = statistics.median(shares)
    return "centre" if share <= _MOST_SHARE_TO_CROP else "none", f"faces fill {min(share, 1):.0%} of an image's side"
