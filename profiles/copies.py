"""Two ways to have a child work in a copy of the workspace."""

from dataclasses import replace

from fumehood.profiles.profile import Entry, Profile, within


def mounted_in_place(profile: Profile, copy: str) -> Profile:
    """The copy appears at the workspace's own path."""
    files = [entry.path for entry in profile.write_files]
    stand_ins = {path: _moved(path, profile, copy) for path in (*profile.write, *files)}
    write_files = tuple(Entry.at(stand_ins[path])._replace(path=path) for path in files)
    return replace(profile, stand_ins={**profile.stand_ins, **stand_ins}, write_files=write_files)


def at_its_own_path(profile: Profile, copy: str) -> Profile:
    """For a backend without mounts. The workspace stays readable, with its guards."""

    def also_in_copy(entries: tuple[Entry, ...]) -> tuple[Entry, ...]:
        inside = (entry.path for entry in entries if within(entry.path, profile.workspace))
        return (*entries, *(Entry.at(_moved(path, profile, copy)) for path in inside))

    is_whole = bool(profile.write)
    return replace(
        profile,
        workspace=copy,
        read=(*profile.read, copy),
        write=(copy,) if is_whole else (),
        write_files=tuple(Entry.at(_moved(e.path, profile, copy)) for e in profile.write_files),
        hidden=also_in_copy(profile.hidden) if is_whole else profile.hidden,
        protected=also_in_copy(profile.protected),
        pinned_links=tuple(_moved(path, profile, copy) for path in profile.pinned_links),
    )


def _moved(path: str, profile: Profile, copy: str) -> str:
    return copy + path.removeprefix(profile.workspace) if within(path, profile.workspace) else path
