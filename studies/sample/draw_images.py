"""Draw the sample images beside this file. The seed is fixed, so a rerun draws the same ones."""

import json
from collections.abc import Callable, Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

HERE = Path(__file__).parent
RANDOM = np.random.default_rng(0)
CANVAS = 256  # Twice the saved size, for smooth edges.
Y, X = np.mgrid[:CANVAS, :CANVAS].astype(float)
SHAPES = ["horizontal_stripes", "vertical_stripes", "dots", "rings"]

Field = NDArray[np.float64]


def between(low: float, high: float) -> float:
    return float(RANDOM.uniform(low, high))


def tint(*colours: tuple[int, int, int]) -> Field:
    """Return one of the colours, a little changed."""
    return np.asarray(RANDOM.normal(colours[RANDOM.integers(len(colours))], 7), dtype=float)


def noise(across: int, down: int | None = None) -> Field:
    """Return smooth noise with this many bumps each way."""
    coarse = Image.fromarray(RANDOM.normal(size=(down or across, across)).astype(np.float32))
    return np.asarray(coarse.resize((CANVAS, CANVAS), Image.Resampling.BICUBIC), dtype=float)


def to_image(values: Field) -> Image.Image:
    return Image.fromarray(values.clip(0, 255).astype(np.uint8))


def oval(x: float, y: float, wide: float, tall: float) -> Field:
    return np.asarray(np.hypot((X - x) / wide, (Y - y) / tall) < 1, dtype=float)


def polygon(*points: tuple[float, float]) -> Field:
    mask = Image.new("L", (CANVAS, CANVAS))
    ImageDraw.Draw(mask).polygon(points, fill=1)
    return np.asarray(mask, dtype=float)


def paint(layer: Image.Image, mask: Field, colour: Field, grain: Field | float = 0.0) -> None:
    """Paint a part, lit from above and darker at its rim so that it looks round."""
    cover = to_image(mask * 255)
    depth = np.asarray(cover.filter(ImageFilter.GaussianBlur(9)), dtype=float) / 255
    light = 0.6 + 0.42 * depth + 5 * np.gradient(depth, axis=0) + grain + 0.03 * noise(90)
    layer.paste(to_image(colour * light[..., None]), mask=cover)


def mushroom(layer: Image.Image) -> None:
    wide, tall, rim, stem = between(70, 110), between(48, 85), between(105, 125), between(13, 24)
    cream = tint((238, 228, 205), (225, 210, 175))
    bend = between(-12, 12)
    stalk = polygon(
        (128 - stem, rim), (128 + stem, rim), (134 + stem + bend, 236), (122 - stem + bend, 236)
    )
    paint(layer, oval(128, rim, wide - 3, 19), cream * 0.8, 0.12 * noise(80, 4))
    paint(layer, stalk + oval(128 + bend, 234, stem + 8, 14), cream, 0.05 * noise(70, 6))
    paint(layer, oval(128, rim + 42, stem + 9, 7), cream)
    cap = oval(128, rim, wide, tall) * (1 - oval(128, rim + 8, wide * 1.1, 15)) * (rim + 3 > Y)
    colour = tint((215, 40, 25), (225, 110, 35), (150, 95, 55), (205, 165, 105))
    paint(layer, cap, colour, 0.05 * noise(14))
    paint(layer, cap * (noise(34, 44) > between(1.0, 2.0)), cream * 1.4)


def owl(layer: Image.Image) -> None:
    coat = tint((135, 130, 125), (140, 115, 90), (175, 170, 160), (105, 95, 85))
    wide, middle, dark = between(52, 68), 128 + between(-10, 10), np.array([22.0, 18, 15])
    branch = polygon((10, 226), (246, 220), (246, 238), (10, 246))
    paint(layer, branch, tint((95, 70, 50)), 0.15 * noise(10, 90))
    paint(layer, oval(128, 158, wide, 80), coat * 1.15, 0.22 * noise(70, 20))
    for side in (-1, 1):
        paint(layer, oval(128 + side * (wide - 9), 168, 17, 62), coat * 0.8, 0.25 * noise(50))
    paint(layer, oval(128, 72, wide, 56), coat, 0.2 * noise(80))
    iris = tint((255, 225, 60), (255, 190, 50)) * 1.4
    for side in (-1, 1):
        x = middle + side * 21
        rings = 0.16 * np.sin(np.hypot(X - x, Y - 72) * 1.1) + 0.1 * noise(100)
        paint(layer, oval(x + side * 3, 74, 28, 38) * (side * (X - middle) > 0), coat * 1.4, rings)
        for radius, colour in ((12, dark), (8.5, iris), (4.5, dark)):
            paint(layer, oval(x, 70, radius, radius), colour)
    paint(layer, oval(middle, 91, 5, 10), tint((240, 215, 130)))


def zebra(layer: Image.Image) -> None:
    gap, head = between(1.9, 2.6), between(30, 105)
    white = tint((245, 240, 230))

    def part(mask: Field, position: Field) -> None:
        black = np.sin(position / gap + 0.9 * noise(10)) > 0
        paint(layer, mask, white, np.where(black, -0.72, 0.0))

    for x in (66, 88, 150, 170):
        foot = x + between(-14, 14)
        leg = polygon((x - 15, 140), (x + 14, 140), (foot + 6, 192), (foot + 6, 232),
                      (foot - 5, 232), (foot - 6, 192))  # fmt: skip
        part(leg, Y * 1.4)
        paint(layer, oval(foot, 233, 7, 6), white * 0.15)
    paint(layer, polygon((52, 108), (54, 120), (38, 182), (30, 176)), white * 0.25)
    body = oval(118, 128, 68, 37) + oval(76, 126, 30, 37)
    part(body, X + (Y - 100) * np.clip(125 - X, 0, None) / 45)
    part(polygon((140, 100), (192, head - 8), (214, head + 22), (182, 148)), X - Y * 0.8)
    face = polygon((192, head - 4), (190, head - 24), (203, head - 8), (216, head - 2),
                   (247, head + 42), (232, head + 54), (198, head + 28))  # fmt: skip
    part(face, (X - Y * 0.5) * 1.6)
    paint(layer, oval(239, head + 47, 11, 11) + oval(215, head + 13, 4, 4), white * 0.15)


def background() -> Image.Image:
    places = [(80, 115, 55), (175, 155, 100), (50, 70, 45), (110, 85, 60), (140, 170, 200)]
    ground = 1 / (1 + np.exp((between(90, 210) + 12 * noise(5) - Y) / 9))[..., None]
    far = tint(*places) * (1 + 0.18 * noise(6) + 0.08 * noise(18))[..., None]
    near = tint(*places[:4]) * (1 + 0.14 * noise(9) + 0.14 * noise(80, 24))[..., None]
    return to_image(far * (1 - ground) + near * ground)


def photograph(subject: Callable[[Image.Image], None]) -> Image.Image:
    """Place and light every class alike, so that only the subject tells the class."""
    layer = Image.new("RGBA", (CANVAS, CANVAS))
    subject(layer)
    if RANDOM.random() < 0.5:
        layer = layer.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    size = int(between(0.55, 0.9) * CANVAS)
    layer = layer.rotate(between(-22, 22), Image.Resampling.BICUBIC).resize((size, size))
    left, top = (int(between(-18, CANVAS - size + 18)) for _ in range(2))
    photo = background()
    photo.paste(layer, (left, top), layer)
    photo = to_image(np.asarray(photo) * between(0.8, 1.2))
    return photo.filter(ImageFilter.GaussianBlur(between(0.4, 1.1))).reduce(2)


def write_drawings(split: str, count: int) -> None:
    for number in range(count):
        for subject in (mushroom, owl, zebra):
            folder = HERE / "drawings" / split / subject.__name__
            folder.mkdir(parents=True, exist_ok=True)
            photograph(subject).save(folder / f"{number:02}.jpg", quality=82, optimize=True)


def pattern(label: int) -> bytes:
    """Return a 32 × 32 PNG of one of SHAPES, partly hidden by clutter."""
    y, x = np.mgrid[:32, :32] - RANDOM.uniform(8, 24, (2, 1, 1))
    pace, tilt = between(0.7, 1.3), between(-0.3, 0.3)
    across, down = np.cos((x + tilt * y) * pace), np.cos((y - tilt * x) * pace)
    waves = [down, across, np.minimum(across, down), np.cos(np.hypot(x, y) * pace)]
    dark, light = RANDOM.uniform(0, 120, 3), RANDOM.uniform(120, 255, 3)
    image = to_image(np.where(waves[label][..., None] > 0, light, dark))
    for _ in range(RANDOM.integers(1, 6)):
        left, top = between(-4, 28), between(-4, 28)
        box = (left, top, left + between(2, 12), top + between(2, 12))
        ImageDraw.Draw(image).rectangle(box, fill=tuple(RANDOM.integers(0, 256, 3).tolist()))
    stream = BytesIO()
    image.save(stream, "PNG", optimize=True)
    return stream.getvalue()


def write_shapes(split: str, labels: Sequence[int]) -> None:
    images = [{"bytes": pattern(label), "path": f"{n:03}.png"} for n, label in enumerate(labels)]
    features = {"img": {"_type": "Image"}, "fine_label": {"names": SHAPES, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pyarrow.table({"img": images, "fine_label": labels}, metadata=metadata)
    pyarrow.parquet.write_table(table, HERE / f"shapes-{split}.parquet")


if __name__ == "__main__":
    write_drawings("train", 8)
    write_drawings("val", 12)
    write_shapes("train", [0, 1, 2, 3] * 60)
    write_shapes("test", [0, 1, 2, 3] * 20)
