"""The files of a repository, wherever they are. No path and no link leads out of one."""

import os
import posixpath
import re
import stat
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from kube_discovery_proxy.manifests.objects import Text
from kube_discovery_proxy.rendering.failures import RenderError
from kube_discovery_proxy.text import clip

# Of one chart, unpacked. Helm's own limit is the same.
MAX_CHART_BYTES = 100 << 20
MAX_LINKS = 16
# Under one folder, with links followed.
MAX_FILES = 200_000

# By path.
Files = dict[str, bytes]


class Entry(Enum):
    FILE = auto()
    FOLDER = auto()
    LINK = auto()
    SUBMODULE = auto()


def join(folder: str, name: str = "") -> str:
    """Make a path from the top of a tree, which is itself the empty path."""
    path = posixpath.normpath(posixpath.join(folder, name))
    if path.split("/")[0] in ("", "..") or "\0" in path:
        raise RenderError("a path or a link in it leaves the repository")
    return "" if path == "." else path


class Tree(ABC):
    def __init__(self, title: str = "") -> None:
        # What it is, unless it is the tree that the user has at hand.
        self.title = title
        self._resolved: dict[str, tuple[str, Entry | None]] = {"": ("", Entry.FOLDER)}
        self._texts: dict[str, str] = {}

    @abstractmethod
    def entry(self, path: str) -> Entry | None:
        """Tell what is at a path that leads through no link."""

    @abstractmethod
    def names(self, folder: str) -> Collection[str]: ...

    @abstractmethod
    def contents(self, paths: Sequence[str]) -> list[bytes]:
        """Read files by such paths. A link gives its target."""

    def resolve(self, path: str, links: int = 0) -> tuple[str, Entry | None]:
        """Follow the links in a path."""
        if path not in self._resolved:
            parent, _, name = path.rpartition("/")
            folder, holder = self.resolve(parent, links)
            real = f"{folder}/{name}" if folder else name
            entry = self.entry(real) if holder is Entry.FOLDER else None
            if entry is Entry.SUBMODULE:
                raise RenderError(f"{clip(real)} is a Git submodule")
            if entry is Entry.LINK:
                if links > MAX_LINKS:
                    raise RenderError("a link in it loops")
                target = os.fsdecode(self.contents([real])[0])
                real, entry = self.resolve(join(folder, target), links + 1)
            self._resolved[path] = real, entry
        return self._resolved[path]

    def followed(self, path: str) -> str:
        """Follow the last part of a path while that is a link, and no link among its folders."""
        for _link in range(MAX_LINKS):
            parent, _, name = path.rpartition("/")
            real = join(self.resolve(parent)[0], name)
            if not self.is_file(path) or self.entry(real) is not Entry.LINK:
                break
            path = join(parent, os.fsdecode(self.contents([real])[0]))
        return path

    def is_file(self, path: str) -> bool:
        return self.resolve(path)[1] is Entry.FILE

    def is_folder(self, path: str) -> bool:
        return self.resolve(path)[1] is Entry.FOLDER

    def read(self, path: str) -> bytes:
        real, entry = self.resolve(path)
        if entry is not Entry.FILE:
            raise RenderError(f"there is no file {clip(path)}")
        return self.contents([real])[0]

    def text(self, path: str) -> str:
        """Read a file in order to search it. One that cannot be read has no text."""
        if path not in self._texts:
            try:
                self._texts[path] = Text.of(self.read(path)).text
            except RenderError:
                self._texts[path] = ""
        return self._texts[path]

    def under(self, folder: str, depth: int = 100, *, follows: bool = True) -> Iterator[str]:
        """Name the files under a folder, each folder's own before those of its subfolders."""
        stack = [(folder, depth)] if self.is_folder(folder) else []
        for _ in range(MAX_FILES):
            if not stack:
                return
            parent, left = stack.pop()
            real = self.resolve(parent)[0]
            inner = []
            for name in sorted(set(self.names(real)) - {".git"}):
                path = f"{parent}/{name}" if parent else name
                entry = self.resolve(path)[1] if follows else self.entry(path)
                if entry is Entry.FOLDER and left > 1:
                    inner.append((path, left - 1))
                elif entry in (Entry.FILE, Entry.LINK):
                    yield path
            stack += reversed(inner)
        raise RenderError(f"it has over {MAX_FILES} folders, or a link in it loops")

    def files(self, folder: str) -> Files:
        """Read all under a folder, by the paths from there."""
        paths = list(self.under(folder))
        contents = self.contents([self.resolve(path)[0] for path in paths])
        names = (path.removeprefix(f"{folder}/") for path in paths)
        return dict(zip(names, contents, strict=True))

    def glob(self, pattern: str) -> list[str]:
        """Match files as Go's doublestar does, and in its order."""
        steps = pattern.split("/")
        fixed = next((n for n, step in enumerate(steps) if re.search(r"[*?\[{]", step)), 0)
        depth = 100 if "**" in pattern else len(steps) - fixed
        return matching(pattern, list(self.under("/".join(steps[:fixed]), depth)))


def matching(pattern: str, paths: list[str]) -> list[str]:
    """Keep the paths that match. Only `**` crosses a slash."""
    from wcmatch import glob  # few runs have a use for it
    from wcmatch._wcparse import PatternLimitException

    try:
        return glob.globfilter(paths, pattern, flags=glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB)
    except PatternLimitException:
        raise RenderError("a glob in it has too many alternatives") from None


def check_size(size: int) -> None:
    if size > MAX_CHART_BYTES:
        raise RenderError(f"it is larger than {MAX_CHART_BYTES >> 20} MiB")


class Folder(Tree):
    """A folder on this machine."""

    def __init__(self, root: Path) -> None:
        super().__init__()
        self._root = str(root).rstrip("/")

    def entry(self, path: str) -> Entry | None:
        try:
            mode = os.lstat(f"{self._root}/{path}").st_mode
        except OSError:
            return None
        known = {stat.S_IFREG: Entry.FILE, stat.S_IFDIR: Entry.FOLDER, stat.S_IFLNK: Entry.LINK}
        return known.get(stat.S_IFMT(mode))

    def names(self, folder: str) -> Collection[str]:
        try:
            return os.listdir(f"{self._root}/{folder}")  # noqa: PTH208 (pathlib takes twice as long)
        except OSError:
            return ()

    def contents(self, paths: Sequence[str]) -> list[bytes]:
        found = []
        size = 0
        for path in paths:
            try:
                found.append(self._content(f"{self._root}/{path}"))
            except OSError as error:
                raise RenderError(f"cannot read {clip(path)}: {error.strerror}") from None
            size += len(found[-1])
            check_size(size)
        return found

    def has(self, path: str, content: bytes) -> bool:
        """Tell whether a file has this content, but for the line ends that Git may convert."""
        with suppress(RenderError):
            return self.contents([path])[0].replace(b"\r\n", b"\n") == content.replace(
                b"\r\n", b"\n"
            )
        return False

    def _content(self, path: str) -> bytes:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            folder = posixpath.dirname(path) or "/"
            target = posixpath.join(folder, os.readlink(path))  # noqa: PTH115
            return os.fsencode(posixpath.relpath(target, folder))
        check_size(status.st_size)
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.read()


class Listed(Tree):
    """A tree whose paths are all known at the start."""

    def __init__(
        self,
        entries: Mapping[str, Entry],
        contents: Callable[[Sequence[str]], list[bytes]],
        title: str = "",
        like: tuple[Tree, Container[str]] | None = None,
    ) -> None:
        """`like` has a tree that holds the same but for some paths, and whose texts are shared."""
        super().__init__(title)
        self._like = like
        self._entries = entries
        self._contents = contents
        self._names = defaultdict[str, set[str]](set)
        for path in entries:
            while path:
                path, _, name = path.rpartition("/")
                if name in self._names[path]:
                    break
                self._names[path].add(name)

    @classmethod
    def of(cls, files: Files, title: str = "") -> "Listed":
        entries = dict.fromkeys(files, Entry.FILE)
        return cls(entries, lambda paths: [files[path] for path in paths], title)

    def text(self, path: str) -> str:
        if self._like and self._entries.get(path) is Entry.FILE:
            other, differing = self._like
            if path not in differing:
                return other.text(path)
        return super().text(path)

    def entry(self, path: str) -> Entry | None:
        return self._entries.get(path) or (Entry.FOLDER if path in self._names else None)

    def names(self, folder: str) -> Collection[str]:
        return self._names.get(folder, ())

    def contents(self, paths: Sequence[str]) -> list[bytes]:
        return self._contents(paths)


class Edited(Tree):
    """Another tree, in which some files have other contents."""

    def __init__(self, tree: Tree, edited: Files) -> None:
        super().__init__(tree.title)
        self._tree = tree
        self._edited = edited

    def entry(self, path: str) -> Entry | None:
        return self._tree.entry(path)

    def names(self, folder: str) -> Collection[str]:
        return self._tree.names(folder)

    def contents(self, paths: Sequence[str]) -> list[bytes]:
        old = self._tree.contents(paths)
        return [self._edited.get(path, content) for path, content in zip(paths, old, strict=True)]


def write(files: Files, folder: Path) -> Path:
    """Write plain files, and only under a folder."""
    try:
        for name, content in files.items():
            path = folder / join("", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    except OSError as error:
        raise RenderError(f"it could not be copied: {error.strerror}") from None
    return folder
