"""A MkDocs hook that gives the site a page for each file outside docs/ that the manual links to.

The manual's links are relative paths in the repository, so they work in plain Markdown. The site
has no host to send them to, so it shows those files itself, under source/. A link to a file that
does not exist is left as it is, and fails the strict build.
"""

import json
import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[2]
LINK = re.compile(r"(?<=\]\()[\w./-]+(?=(#[\w-]*)?\))")
LANGUAGES = {".py": "python", ".toml": "toml"}
UNSEARCHED = "---\nsearch:\n  exclude: true\n---\n"

# The path in the repository that each generated page shows, by the page's own path.
origins: dict[str, str] = {}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add a page for each linked file, and for the files that those pages link to."""
    origins.clear()
    waiting = list(files.documentation_pages())
    while waiting:
        file = waiting.pop()
        for link in LINK.finditer(file.content_string):
            if (path := _target(file, link[0])) and not files.get_file_from_path(_page_of(path)):
                page = File.generated(config, _page_of(path), content=_markdown(path))
                origins[page.src_uri] = path
                files.append(page)
                waiting.append(page)
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Point each link at the page that shows its file."""

    def relinked(link: re.Match) -> str:
        path = _target(page.file, link[0])
        here = posixpath.dirname(page.file.src_uri) or "."
        return posixpath.relpath(_page_of(path), here) if path else link[0]

    return LINK.sub(relinked, markdown)


def _target(file: File, link: str) -> str | None:
    """The path in the repository that a link names, if it exists."""
    origin = origins.get(file.src_uri, f"docs/{file.src_uri}")
    path = posixpath.normpath(posixpath.join(posixpath.dirname(origin), link))
    return path if (ROOT / path).exists() else None


def _page_of(path: str) -> str:
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return f"source/{path.removesuffix('.md')}.md"


def _markdown(path: str) -> str:
    source = ROOT / path
    if source.suffix == ".md":
        return source.read_text(encoding="utf-8")
    if source.is_dir():
        entries = [_entry(child) for child in sorted(source.glob("[!._]*"))]
        return f"{UNSEARCHED}# {path}/\n\n" + "\n".join(entries)
    text = source.read_text(encoding="utf-8")
    if source.suffix == ".ipynb":
        cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(text)["cells"]]
        return "\n\n".join(x if kind == "markdown" else _fenced(x, "python") for kind, x in cells)
    return f"{UNSEARCHED}# {path}\n\n{_fenced(text, LANGUAGES.get(source.suffix, 'text'))}"


def _entry(child: Path) -> str:
    """A line of a folder's listing. Binary files are named without a link."""
    if child.is_dir() or child.suffix in (*LANGUAGES, ".ipynb", ".md"):
        return f"- [`{child.name}`]({child.parent.name}/{child.name})"
    return f"- `{child.name}`"


def _fenced(code: str, language: str) -> str:
    return f"````{language}\n{code.rstrip()}\n````"
