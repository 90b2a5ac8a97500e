"""A MkDocs hook that adds the Markdown files of the repository root to the site."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT_PAGES = ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """On the site, ROOT_PAGES are beside the other pages, so their links lose `docs/`."""
    root_directory = Path(config.config_file_path).parent
    for name in ROOT_PAGES:
        markdown = (root_directory / name).read_text("utf-8")
        files.append(File.generated(config, name, content=markdown.replace("](docs/", "](")))
    return files
