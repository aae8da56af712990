"""Says what a sandbox's file tree holds, and turns that into bubblewrap's arguments."""

import os
from collections.abc import Collection, Iterator
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from sharedosfs.agents.sandbox.secrets import homes, real
from sharedosfs.errors import InvalidInput

TOP = Path("/")
_SYSTEM = (
    *("/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/sys"),
    *("/nix", "/gnu", "/snap", "/run/current-system", "/run/opengl-driver", "/var/lib/dpkg"),
)
_PRIVATE = (Path("/tmp"), Path("/var/tmp"), Path("/run"))
_DEVICES, _PROCESSES = Path("/dev"), Path("/proc")


class Kind(StrEnum):
    READ_ONLY = "read-only"
    WRITABLE = "writable"
    #: Shows something other than what the host has at that path.
    OWN = "its own"
    HIDDEN = "hidden"


class Layer(NamedTuple):
    kind: Kind
    why: str
    #: What is shown there. None for an empty folder.
    source: Path | None = None


class Layout:
    """Layers by path, over nothing. The deepest one above a file decides what the command sees there."""

    def __init__(self, hidden: Collection[Path], covered: Collection[Path], home: Path) -> None:
        """`covered` are folders that look empty already, and `home` is the actor's own."""
        self._hidden, self._covered = {*hidden, *covered}, covered
        self.layers = {TOP: Layer(Kind.OWN, "empty")}
        #: The files that are covered before bubblewrap starts.
        self.hidden_files: list[Path] = []
        for place in (_DEVICES, _PROCESSES, *_PRIVATE):
            self.layers[place] = Layer(Kind.OWN, "gone when the run ends")
        for place in map(Path, _SYSTEM):
            self.show(place, "the system")
        for place in {Path.home(), real("~")} - {TOP}:
            self.replace(place, home, "its home, kept between runs")

    def show(self, place: Path, why: str, kind: Kind = Kind.READ_ONLY) -> None:
        """Under its real name and as it is spelled, unless it is missing, hidden or holds a home."""
        source = real(place)
        if self.is_hidden(source) or not os.path.exists(source) or self.is_too_wide(source):
            return
        for name in dict.fromkeys((source, place)):
            is_there = self.kind_at(name) in (kind, Kind.WRITABLE)
            # Below what is shown already, the spelling is a link, which leads to the real name.
            if not is_there and (name == source or self.kind_at(name) == Kind.OWN):
                self.layers[name] = Layer(kind, why, source)

    def allow(self, place: Path, option: str, kind: Kind, but: Collection[Path] = ()) -> None:
        """For the owner's own word. A folder that holds a home is given name by name, `but` for some."""
        source = real(place)
        self.require_visible(source, option)
        if not source.exists():
            raise InvalidInput(f"{option}: {place} does not exist; make it first")
        if source in (_DEVICES, *_PRIVATE) or source.is_relative_to(_PROCESSES):
            raise InvalidInput(f"{option}: {place} cannot be shared with a sandbox; name a folder in it")
        if source == TOP or source == real("~"):
            for child in set(source.iterdir()) - {*self.layers, *but}:
                if not (child.is_symlink() or self.is_hidden(child)):
                    self.layers[child] = Layer(kind, option, child)
        elif self.is_too_wide(source):
            self.layers[source] = Layer(kind, option, source)
        else:
            self.show(place, option, kind)

    def protect(self, place: Path, why: str) -> None:
        """Keep it read-only, even in a folder that is writable."""
        self.show(place, why)
        if self.kind_at(real(place)) == Kind.WRITABLE and not self.is_hidden(real(place)):
            self.layers[real(place)] = Layer(Kind.READ_ONLY, why, real(place))

    def replace(self, place: Path, source: Path, why: str) -> None:
        self.layers[place] = Layer(Kind.OWN, why, source)

    def hide(self, place: Path) -> None:
        self._hidden.add(place)

    def cover_hidden(self) -> None:
        """Call this once all is shown. What lies outside that needs no cover."""
        for place, source in sorted(self._places_of_hidden()):
            if self.kind_at(place) == Kind.HIDDEN:
                continue
            if source in self._covered or source.is_dir():
                self.layers[place] = Layer(Kind.HIDDEN, "never shown")
            else:
                self.hidden_files.append(source)

    def arguments(self) -> list[str]:
        self._pin_folders_above_layers()
        arguments: list[str | Path] = []
        for place, (kind, _, source) in sorted(self.layers.items())[1:]:
            if source:
                arguments += ["--ro-bind" if kind == Kind.READ_ONLY else "--bind", source, place]
            elif place not in self._covered:
                arguments += [{_DEVICES: "--dev", _PROCESSES: "--proc"}.get(place, "--tmpfs"), place]
        for place, layer in self.layers.items():
            if place == TOP or (layer.kind == Kind.HIDDEN and place not in self._covered):
                arguments += ["--remount-ro", place]
        return list(map(str, arguments))

    def mount_points_in(self, source: Path) -> Iterator[tuple[Path, bool]]:
        """Those that bubblewrap would make in a folder of the actor's, each with whether it is a folder."""
        for place, layer in self.layers.items():
            above = self._above(place.parent)
            if place != TOP and self.layers[above].source == source:
                yield place.relative_to(above), layer.source is None or layer.source.is_dir()

    def kind_at(self, place: Path) -> Kind:
        return self.layers[self._above(place)].kind

    def is_hidden(self, place: Path) -> bool:
        return not self._hidden.isdisjoint((place, *place.parents))

    def is_too_wide(self, place: Path) -> bool:
        return place in (_DEVICES, *_PRIVATE) or any(home.is_relative_to(place) for home in (*homes(), TOP))

    def require_visible(self, place: Path, what: str) -> None:
        if cover := next((each for each in (place, *place.parents) if each in self._hidden), None):
            raise InvalidInput(
                f"{what}: {place} cannot be used, since the sandbox hides {cover}; choose another place. "
                "The store's files are reached through $SHAREDOSFS_ROOT, as far as grants allow"
            )

    def _places_of_hidden(self) -> Iterator[tuple[Path, Path]]:
        """Each place at which a layer would show something hidden, with the file that it would show."""
        for top, (kind, _, source) in list(self.layers.items()):
            # In the actor's copy of a folder, a hidden file's copy is hidden.
            original = top if kind == Kind.OWN else source
            for hidden in self._hidden if source and original else ():
                if source and original and original in hidden.parents:
                    inside = hidden.relative_to(original)
                    is_in_copy = top not in (Path.home(), real("~")) and os.path.lexists(source / inside)
                    if self._above(top / inside) == top and (kind != Kind.OWN or is_in_copy):
                        yield top / inside, source / inside

    def _pin_folders_above_layers(self) -> None:
        """Renaming a folder would carry a root away from the path that the next run hides.

        A mount point cannot be renamed, so each writable folder on the way becomes one.
        """
        for place in list(self.layers):
            for folder in reversed(place.parents):
                above = self._above(folder)
                kind, why, source = self.layers[above]
                if folder != above and kind == Kind.WRITABLE and source:
                    self.layers[folder] = Layer(kind, why, source / folder.relative_to(above))

    def _above(self, place: Path) -> Path:
        return next(folder for folder in (place, *place.parents) if folder in self.layers)
