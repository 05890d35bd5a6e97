"""TensorBoard's event files.

They are built from TensorBoard's own messages, because the writers of SB3 and tensorboardX both
import torch. The logger imports this module on first use, as TensorBoard is slow to load.
"""

import io
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from protorefine.logging.text import settings_text

HISTOGRAM_BINS = 30


def append(path: Path, summaries: list[Summary], step: int, wall_time: float | None) -> None:
    now = time.time() if wall_time is None else wall_time
    append_events(path, [Event(wall_time=now, step=step, summary=each) for each in summaries])


def append_events(path: Path, events: list[Event]) -> None:
    """The file is open only during a write: there is nothing to flush, close or lose."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        records = RecordWriter(file)
        if file.tell() == 0:
            events = [Event(wall_time=events[0].wall_time, file_version="brain.Event:2"), *events]
        for event in events:
            records.write(event.SerializeToString())


def summarise(tag: str, value: Any) -> list[Summary]:
    """The summaries that show a recorded value. SB3's wrappers are detected by attribute."""
    if isinstance(value, str):
        return [text_pb(tag, value)]
    if hasattr(value, "dataformats"):
        return [_image(tag, _channels_last(np.asarray(value.image), value.dataformats))]
    if hasattr(value, "getbands"):  # a Pillow image
        return [_image(tag, np.asarray(value.convert("RGB")))]
    if hasattr(value, "figure"):  # a Matplotlib figure is its own `figure`
        return [_image(tag, _render(value.figure, close=getattr(value, "close", False)))]
    numbers = np.asarray(value, dtype=np.float64)
    if numbers.ndim == 0:
        return [_summary(tag, simple_value=float(numbers))]
    finite = numbers[np.isfinite(numbers)]
    return [_histogram(tag, finite)] if finite.size else []


def hyperparameters(values: Mapping[str, Any], run: str) -> list[Summary]:
    return [_hparams(values, run), text_pb("hyperparameters", settings_text(values))]


def _summary(tag: str, **content: Any) -> Summary:
    return Summary(value=[Summary.Value(tag=tag, **content)])


def _hparams(values: Mapping[str, Any], run: str) -> Summary:
    # No experiment config goes with it: the first one found would fix every run's columns.
    shown = {
        name: value if isinstance(value, int | float | np.number | np.bool_) else str(value)
        for name, value in values.items()
        if value is not None
    }
    return hparams_pb(shown, trial_id=run)


def _histogram(tag: str, values: np.ndarray) -> Summary:
    # Compute the edges here, as NumPy refuses a range of only a few floating-point steps.
    edges = np.unique(np.linspace(values.min(), values.max(), HISTOGRAM_BINS + 1)[1:])
    counts = np.bincount(np.searchsorted(edges, values), minlength=len(edges))
    histogram = {
        "min": values.min(),
        "max": values.max(),
        "num": values.size,
        "sum": values.sum(),
        "sum_squares": values @ values,
        "bucket_limit": edges.tolist(),
        "bucket": counts.tolist(),
    }
    return _summary(tag, histo=histogram)


def _render(figure: Any, close: bool) -> np.ndarray:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    own_canvas, canvas = figure.canvas, FigureCanvasAgg(figure)
    canvas.draw()
    figure.set_canvas(own_canvas)
    if close:
        from matplotlib import pyplot

        pyplot.close(figure)
    return np.asarray(canvas.buffer_rgba())[..., :3]


def _channels_last(pixels: np.ndarray, axes: str) -> np.ndarray:
    """Bytes (H, W) or (H, W, C) from an image whose axes are named, such as "CHW"."""
    pixels = pixels.transpose([axes.index(axis) for axis in "HWC" if axis in axes])
    if pixels.dtype != np.uint8:
        pixels = (255 * pixels.clip(0, 1)).astype(np.uint8)
    return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels


def _image(tag: str, pixels: np.ndarray) -> Summary:
    png = io.BytesIO()
    Image.fromarray(pixels).convert("RGB").save(png, format="PNG", compress_level=3)
    height, width = pixels.shape[:2]
    size = {"height": height, "width": width, "colorspace": 3}
    return _summary(tag, image={**size, "encoded_image_string": png.getvalue()})
