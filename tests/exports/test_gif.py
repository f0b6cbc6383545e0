from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence

from rollyard.exports.frames import GifEncoder


def played(frames):
    """What the GIF of those frames shows at each tenth of a second."""
    gif = GifEncoder()
    for frame in frames:
        gif.add(frame)
    gif.save(Path("a.gif"))
    with Image.open("a.gif") as image:
        return [
            np.array(each.convert("RGB"), int)
            for each in ImageSequence.Iterator(image)
            for _ in range(each.info["duration"] // 100)
        ]


def test_a_slow_fade_is_followed_and_a_moving_thing_leaves_no_trail():
    frames = np.zeros((60, 8, 60, 3), np.uint8)
    for turn, frame in enumerate(frames):
        frame[:], frame[2:4, turn] = turn, (250, 0, 0)
    assert abs(np.array(played(frames)) - frames).max() <= 6


def test_a_frame_of_many_colours_keeps_its_time_and_gains_no_holes():
    noise = np.random.default_rng(0).integers(0, 256, (2, 64, 64, 3), np.uint8)
    frames = noise[[0, 0, 0, 1, 0]]
    assert abs(np.array(played(frames)) - frames).max() < 64
