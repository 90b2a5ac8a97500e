"""Assigns roles to the files of a user's directory or archive, by their names."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from tercet.common.errors import TercetError
from tercet.readers import Source
from tercet.readers.rdf import RDF_SYNTAXES
from tercet.readers.tabular import JSON_SUFFIXES, PARQUET_SUFFIXES, WORKBOOK_SUFFIXES

SourcesByRole = dict[str, list[Source]]

_STEMS_BY_ROLE = {
    "facts": ("facts",),
    "train": ("train", "training", "train2id"),
    "valid": ("valid", "validation", "val", "dev", "valid2id"),
    "test": ("test", "testing", "test2id"),
    "valid_negatives": ("valid_negatives",),
    "test_negatives": ("test_negatives",),
    "entity_ids": ("entity2id",),
    "relation_ids": ("relation2id",),
    "descriptions": ("descriptions", "entity2text"),
    "query_vectors": ("query_vectors",),
    "document_vectors": ("document_vectors",),
    "user_vectors": ("user_vectors",),
    "rules": ("rules",),
}
_RELATION_LABEL_STEMS = ("relation_labels", "relation-labels", "relation2text")
_EDGE_DIRECTORIES = ("edges", "relationships")
_NODE_DIRECTORY = "nodes"
_EDGE_FILE = re.compile(r"(?i)(.*[_.-])?(edges|relationships)\..+")
_NODE_FILE = re.compile(r"(?i)(.*[_.-])?nodes\..+")
_DATA_SUFFIXES = (
    *(".tsv", ".csv", ".txt", ".tab", ".sif"),
    *(*PARQUET_SUFFIXES, *JSON_SUFFIXES, *WORKBOOK_SUFFIXES, *RDF_SYNTAXES),
)
_NON_DATA_STEMS = ("", "readme", "license", "licence", "requirements")  # "": a hidden file
_MAX_LISTED_FILES = 5


def find_role_sources(data_path: Path, with_rules: bool = False) -> SourcesByRole:
    """The files of the dataset at `data_path`, which is a directory, an archive or one file."""
    source = Source(data_path)
    if data_path.is_dir():
        sources = _assign_roles(_list_directory(data_path), data_path)
    elif source.is_archive and len(members := source.list_members()) > 1:
        sources = _assign_roles(_group_members(members), data_path)
    else:
        sources = {"train": [source]}
    if not data_path.is_dir() or data_path.name.lower() in _EDGE_DIRECTORIES:
        sources = _find_sibling_sources(data_path) | sources
    if not with_rules:
        sources.pop("rules", None)
    return sources


def list_node_sources(path: Path) -> list[Source]:
    """The node table at `path`, or the tables in that directory."""
    if not path.exists():
        raise TercetError(f"data.nodes: there is no file or directory {path}.")
    if not path.is_dir():
        return [Source(path)]
    if not (sources := _select_data_files(_list_files(path))):
        raise TercetError(f"data.nodes: the directory {path} has no data file.")
    return sources


def list_role_files(directory: Path, with_rules: bool = False) -> list[Path]:
    """The files that loading `directory` may read. Unlike `find_role_sources`, never raises."""
    stems = {
        stem
        for role, role_stems in _STEMS_BY_ROLE.items()
        if with_rules or role != "rules"
        for stem in role_stems
    }
    paths = {source.path for source in _list_files(directory) if _get_stem(source) in stems}
    with suppress(TercetError):
        for sources in find_role_sources(directory, with_rules).values():
            paths.update(source.path for source in sources)
    return sorted(paths)


def describe_ignored_files(data_path: Path, used_sources: Collection[Source] = ()) -> list[str]:
    """A note on the data files that have no role in the dataset at `data_path`, if there are any.

    Those are in that directory or archive, or beside that file.
    """
    role_sources = find_role_sources(data_path, with_rules=True)
    used_sources = {*used_sources, *(s for sources in role_sources.values() for s in sources)}
    is_single_file = Source(data_path) in used_sources
    if is_single_file or data_path.is_dir():
        sources = _list_files(data_path.parent if is_single_file else data_path)
    else:
        sources = Source(data_path).list_members()
    ignored_sources = [
        source
        for source in _select_data_files(sources)
        # OpenKE directories often have a split twice, and only one copy is read.
        if source not in used_sources and (is_single_file or not contains_ids(source))
    ]
    if not ignored_sources:
        return []
    listing = ", ".join(
        source.member or source.name for source in ignored_sources[:_MAX_LISTED_FILES]
    )
    if len(ignored_sources) > _MAX_LISTED_FILES:
        listing += f" and {len(ignored_sources) - _MAX_LISTED_FILES:,} more"
    if not is_single_file:
        return [f"Ignored data files in {data_path} whose names denote no split: {listing}."]
    note = f"Ignored data files beside {data_path}: {listing}."
    if {*map(_get_stem, ignored_sources)} & {*_STEMS_BY_ROLE["valid"], *_STEMS_BY_ROLE["test"]}:
        note += " To use split files, give the path of their directory."
    return [note]


def contains_ids(source: Source) -> bool:
    """Whether `source` is named like a file of OpenKE ids."""
    return _get_stem(source).endswith("2id")


def is_relation_file(source: Source) -> bool:
    """Whether `source` is in a directory that has one file per relation."""
    return _get_directory_name(source) in _EDGE_DIRECTORIES


def get_default_type(source: Source) -> str | None:
    """The type that the name of a node table implies, as `nodes/gene.tsv` implies `gene`."""
    is_shard = re.match(r"(?i)(part|nodes?)(\b|[_\d])", source.stem)
    return source.stem if _get_directory_name(source) == _NODE_DIRECTORY and not is_shard else None


def _assign_roles(files: dict[str, list[Source]], data_path: Path) -> SourcesByRole:
    """`files` are by the lower-case name of their subdirectory, which is "" at the top level."""
    sources: SourcesByRole = {}
    for role, stems in _STEMS_BY_ROLE.items():
        matches = [source for source in files[""] if _get_stem(source) in stems]
        # OpenKE directories often have a split twice: by name, perhaps with labels, and by id.
        matches = [source for source in matches if not contains_ids(source)] or matches
        if len(matches) > 1 and role != "rules":
            names = " and ".join(source.name for source in matches)
            raise TercetError(f"{data_path} contains {names}. Keep one {role} file.")
        sources[role] = matches
    sources |= _find_attribute_sources(files, _NODE_FILE)
    # In Neural LP's layout, `facts` are training triples too.
    sources["train"] = sources.pop("facts") + sources["train"]
    if not sources["train"]:
        assigned = {source for matches in sources.values() for source in matches}
        unassigned = [source for source in _select_data_files(files[""]) if source not in assigned]
        edge_files = _select_data_files(s for name in _EDGE_DIRECTORIES for s in files[name])
        sources["train"] = edge_files or _select_edge_files(unassigned)
        sources["nodes"] += [s for s in unassigned if _has_neo4j_title(s, "ID")]
    if not sources["train"]:
        raise TercetError(
            f"{data_path} has no train file, such as train.tsv, and no edges.tsv or edges/ "
            "directory. To have one file of triples split, give that file's path."
        )
    return {role: matches for role, matches in sources.items() if matches}


def _select_edge_files(sources: list[Source]) -> list[Source]:
    if len(sources) == 1:
        return sources
    return [
        source
        for source in sources
        if is_relation_file(source)
        or _EDGE_FILE.fullmatch(source.name)
        or _has_neo4j_title(source, "START_ID")
    ]


def _has_neo4j_title(source: Source, title: str) -> bool:
    with source.open() as stream:
        return re.search(rf"(?i):{title}\b".encode(), stream.readline(10_000)) is not None


def _find_attribute_sources(
    files: dict[str, list[Source]], node_file: re.Pattern[str]
) -> SourcesByRole:
    data_files = _select_data_files(files[""])
    node_files = [source for source in data_files if node_file.fullmatch(source.name)]
    return {
        "nodes": node_files + _select_data_files(files[_NODE_DIRECTORY]),
        "relation_labels": [s for s in data_files if _get_stem(s) in _RELATION_LABEL_STEMS],
    }


def _find_sibling_sources(data_path: Path) -> SourcesByRole:
    """The tables of labels beside `data_path`. KGX pairs `x_edges.tsv` with `x_nodes.tsv`."""
    match = _EDGE_FILE.fullmatch(data_path.name)
    prefix = re.escape(match[1] or "") if match else ""
    files = _list_directory(data_path.parent)
    files[""] = [source for source in files[""] if source.path != data_path]
    sources = _find_attribute_sources(files, re.compile(rf"(?i)({prefix})?nodes\..+"))
    return {role: matches for role, matches in sources.items() if matches}


def _list_directory(directory: Path) -> dict[str, list[Source]]:
    files = defaultdict(list, {"": _list_files(directory)})
    with suppress(OSError):
        for path in sorted(directory.iterdir()):
            if path.name.lower() in (*_EDGE_DIRECTORIES, _NODE_DIRECTORY):
                files[path.name.lower()] += _list_files(path)
    return files


def _group_members(members: list[Source]) -> dict[str, list[Source]]:
    """As `_list_directory`, for the deepest directory of an archive that has all its data files."""

    def get_directory(source: Source) -> str:
        return posixpath.dirname(posixpath.normpath(f"/{source.member.lstrip('/')}"))

    root = posixpath.commonpath(map(get_directory, _select_data_files(members) or members))
    files = defaultdict(list)
    for source in members:
        subdirectory = posixpath.relpath(get_directory(source), root)
        files["" if subdirectory == "." else subdirectory.lower()].append(source)
    return files


def _list_files(directory: Path) -> list[Source]:
    try:
        return [Source(path) for path in sorted(directory.iterdir()) if path.is_file()]
    except OSError:
        return []


def _select_data_files(sources: Iterable[Source]) -> list[Source]:
    return [
        source
        for source in sources
        if source.suffix in _DATA_SUFFIXES and _get_stem(source) not in _NON_DATA_STEMS
    ]


def _get_stem(source: Source) -> str:
    return source.stem.lower()


def _get_directory_name(source: Source) -> str:
    return (Path(source.member) if source.member else source.path).parent.name.lower()
