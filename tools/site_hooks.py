"""MkDocs hooks: they add the pages that are not files in docs/. mkdocs.yml names this file."""

import posixpath
import re
from pathlib import Path
from typing import Any

import api_pages
from mkdocs.structure.files import File  # type: ignore[import-not-found, unused-ignore]

ROOT = Path(__file__).resolve().parents[1]
# Files of the repository's root, and their pages on the site.
INCLUDED = {"CHANGELOG.md": "changelog.md", "CONTRIBUTING.md": "contributing.md"}
_RELATIVE_LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")


def on_files(files: Any, config: Any) -> None:
    reference = {f"reference/{name}": text for name, text in api_pages.pages().items()}
    included = {page: (ROOT / name).read_text("utf-8") for name, page in INCLUDED.items()}
    for page, text in (reference | included).items():
        files.append(File.generated(config, page, content=text))
    next(entry["Reference"] for entry in config.nav if "Reference" in entry).extend(reference)


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Links are written to work on a git host. This makes them work on the site."""
    uri = page.file.src_uri
    folder = "" if uri in INCLUDED.values() else posixpath.dirname(f"docs/{uri}")

    def on_site(link: re.Match[str]) -> str:
        path = posixpath.normpath(posixpath.join(folder, link[0]))
        target = INCLUDED.get(path, posixpath.relpath(path, "docs"))
        return posixpath.relpath(target, posixpath.dirname(uri) or ".")

    if uri == "reference/index.md":
        markdown += f"\n{api_pages.contents()}\n"
    return _RELATIVE_LINK.sub(on_site, markdown)
