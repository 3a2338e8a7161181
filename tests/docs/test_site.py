import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from typer.main import get_command

import eas_neuro
from eas_neuro.cli import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert not built.returncode, built.stderr
    return folder


def test_the_site_has_every_public_call_and_the_linked_source(site):
    reference = (site / "api.html").read_text("utf-8")
    headings = re.findall(r"<h3 [^>]*>\s*(?:<span[^>]*>)?eas_neuro\.(\w+)", reference)
    assert not [name for name in eas_neuro.__all__ if name not in headings]
    assert 'href="source/examples/track_objects.py.html"' in (site / "python.html").read_text(
        "utf-8"
    )
    assert "as_detection" in (site / "source/examples/track_objects.py.html").read_text("utf-8")


def test_the_manual_names_only_commands_and_options_that_exist():
    commands = get_command(app).commands
    text = "\n".join(page.read_text("utf-8") for page in PAGES)
    code = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    lines = re.findall(r"eas-neuro ([a-z].*)", code) + re.findall(
        r"`eas-neuro ([a-z-]+ [^`]+)`", text
    )
    assert len(lines) > 50
    for line in lines:
        name, *words = shlex.split(line, comments=True)
        options = {x for each in commands[name].params for x in (*each.opts, *each.secondary_opts)}
        assert {word for word in words if word.startswith("-")} <= options | {"--help"}, line


def test_the_readmes_links_lead_somewhere(site):
    links = re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", PAGES[0].read_text("utf-8"))
    assert links
    for path, anchor in links:
        assert (ROOT / path).exists()
        if anchor:
            page = site / Path(path).relative_to("docs").with_suffix(".html")
            assert f'id="{anchor}"' in page.read_text("utf-8")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_pages_fit_a_phone_and_ask_for_nothing_outside_the_site(site):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(viewport={"width": 360, "height": 740}, offline=True)
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        for name in "index", "api", "commands", "optimize", "benchmarks", "walkthroughs/energy":
            page.goto((site / f"{name}.html").as_uri())
            assert page.evaluate("document.documentElement.scrollWidth") == 360, name
    assert requests and all(url.startswith(site.as_uri()) for url in requests)
