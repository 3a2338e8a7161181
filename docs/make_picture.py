"""Make the README's picture from a report: python docs/make_picture.py REPORT.html PICTURE.png"""

import shutil
import sys
from io import BytesIO
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

EXCERPT = """
body { max-width: none; padding: 0 16px 16px; }
body > :not(#detections, #sampler, #energy), section > p, figure:nth-child(n + 4),
#detections figcaption, #energy > :not(h2, .cards),
article > :not(h3, .ratio, .pair) { display: none; }
#energy > p:nth-of-type(2) { display: block; }
h2 { margin: 0; padding-top: 12px; border: 0; font-size: 1.1rem; }
.panels, .cards { margin-top: 8px; gap: 8px 16px; }
article { padding: 8px 16px; }
.ratio { margin-bottom: 4px; font-size: 1rem; }
"""


def main(report: str, picture: str) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(viewport={"width": 1100, "height": 400}, device_scale_factor=1.4)
        page.goto(Path(report).resolve().as_uri())
        page.add_style_tag(content=EXCERPT)
        image = Image.open(BytesIO(page.screenshot(full_page=True)))
    image.convert("RGB").quantize(method=Image.Quantize.FASTOCTREE).save(picture, optimize=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
