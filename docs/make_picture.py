"""Make the manual's picture, which is the top of the demo's report. It needs chromium on the PATH.

eas-neuro demo
python docs/make_picture.py eas-neuro-demo/report.html docs/demo.png
"""

import shutil
import sys
from io import BytesIO
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

EXCERPT = """
body { max-width: none; padding: 16px 20px 0; }
#next, .caveat, main > details, footer, .scenes > :nth-child(n + 4), .paired figure:first-child {
  display: none;
}
#detections { margin: 16px 0; }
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
