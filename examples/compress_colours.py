"""Compress an image to a few colours with k-means (Bishop 2006, section 9.1.1).

    python examples/compress_colours.py [IMAGE]

Each pixel is a row of red, green and blue, and is redrawn in the colour of its cluster's centre.
The default image is a synthetic landscape. The output is colours.png in the working directory.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import mixsel


def make_landscape(height=240, width=360):
    """A sunset over three ridges, (height, width, 3) bytes."""
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1.5 : width * 1j][..., None]
    image = (1 - y) * [40, 70, 160] + y * [400, 200, 20]
    sun = np.hypot(x - 1.05, y - 0.4)
    image = np.where(sun < 0.09, [255, 240, 170], image + np.exp(-6 * sun) * [150, 110, 10])
    for i, colour in enumerate([[125, 85, 135], [50, 90, 100], [35, 75, 35]]):
        crest = 0.55 + 0.14 * i + 0.06 * np.sin((5 + i) * x + 2 * i) + 0.015 * np.sin(23 * x + i)
        image = np.where(y > crest, colour * (1.2 - 2 * (y - crest)), image)
    noise = np.random.default_rng(0).normal(0, 3, image.shape)
    return (image + noise).clip(0, 255).astype(np.uint8)


def compress_image(image, k):
    """The image in k colours."""
    pixels = image.reshape(-1, 3)
    labels = mixsel.select(pixels, "kmeans", k=k, options={"scale": "none"}).labels
    palette = np.array([pixels[labels == j].mean(axis=0) for j in range(k)])
    return palette.round().astype(np.uint8)[labels].reshape(image.shape)


def compute_rmse(image, compressed):
    """The root mean square error, on the scale of 0 to 255."""
    return np.sqrt(((image - compressed.astype(float)) ** 2).mean())


def main():
    image = np.array(Image.open(sys.argv[1]).convert("RGB")) if sys.argv[1:] else make_landscape()
    pixel_count = image.size // 3
    panels = {"Original": image}
    for k in (2, 4, 16):
        compressed = compress_image(image, k)
        ratio = (24 * k + pixel_count * np.log2(k)) / (24 * pixel_count)
        title = f"{k} colours: {ratio:.0%} of the bits, RMSE {compute_rmse(image, compressed):.1f}"
        panels[title] = compressed
        print(title)
    figure = Figure(figsize=(9, 6.6), layout="constrained")
    for axes, (title, panel_image) in zip(figure.subplots(2, 2).flat, panels.items(), strict=True):
        axes.imshow(panel_image)
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig("colours.png")
    print("Wrote colours.png")


if __name__ == "__main__":
    main()
