"""Recognise the names of splits and subsets, and apply `data.split` and `data.subset`."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ganntk.config.data import DataSettings
from ganntk.data.files import File
from ganntk.data.text import format_names
from ganntk.errors import InputError

TRAIN, VALIDATION, TEST = "train", "validation", "test"
_SPLIT_WORD = re.compile(
    r"((?P<train>train(ing|val)?)|(?P<validation>val|valid|validation|validate|dev)"
    r"|(?P<test>test(ing)?|t10k|eval(uation)?|h[eo]ldout))(set|data|dataset|images)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class SplitChoice:
    selected: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()

    @property
    def held_out(self) -> list[str]:
        """The values of `data.split` that give images which were not selected, best first."""
        used, unused = ({get_role(name) for name in x} for x in (self.selected, self.excluded))
        return [role for role in (VALIDATION, TEST) if role in unused - used]

    def build_notes(self) -> list[str]:
        if not self.excluded:
            return []
        selected, excluded = format_names(self.selected), format_names(self.excluded)
        return [f"used the split {selected} and not {excluded}; data.split chooses"]


def split_words(name: str) -> list[str]:
    """`seg_train`, `Train Set` and `trainA2` give their words and numbers."""
    return re.findall(r"t10k|[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+", name)


def parse_split_name(name: str) -> tuple[str | None, str]:
    """The role in a name (TRAIN, VALIDATION, TEST or None), and the name's other words."""
    words = split_words(name)
    for index, word in enumerate(words):
        if match := _SPLIT_WORD.fullmatch(word):
            role = next(role for role, text in match.groupdict().items() if text)
            return role, "_".join(words[:index] + words[index + 1 :])
    return None, "_".join(words)


def get_role(name: str) -> str | None:
    return parse_split_name(name)[0]


def choose_split(names: Collection[str], requested: str) -> SplitChoice:
    """Apply `data.split`. "infer" is the training split, or every split if there is none."""
    available = sorted(set(names))
    role, other_words = parse_split_name(TRAIN if requested == "infer" else requested)
    selected = [name for name in available if role and not other_words and get_role(name) == role]
    selected = selected or [name for name in available if name.casefold() == requested.casefold()]
    if requested == "all" or (requested == "infer" and not selected):
        selected = available
    elif not selected and (available or role != TRAIN):
        raise InputError(
            f"data.split is {requested!r}, but the source has no such split",
            f"its splits are {format_names(available)}" if available else "it has no splits",
        )
    return SplitChoice(tuple(selected), tuple(x for x in available if x not in selected))


def choose_subset(names: Collection[str], requested: str) -> set[str]:
    """Apply `data.subset`, which is required where there are several."""
    available = set(names)
    if requested == "all" or (requested == "infer" and len(available) == 1):
        return available
    if requested in available:
        return {requested}
    partial = {name for name in available if requested in re.split(r"[-/]", name)}
    if len(partial) == 1:
        return partial
    raise InputError(
        f"data.subset is {requested!r}, but the source has the subsets "
        + format_names(sorted(available)),
        'set data.subset to one of them, or to "all"',
    )


def select_files(
    files: Sequence[File], subsets: Sequence[str], data: DataSettings
) -> tuple[list[File], SplitChoice]:
    """The data files of the chosen subset and split. `subsets` has one name for each file."""
    chosen = choose_subset(subsets, data.subset)
    files = [file for file, subset in zip(files, subsets, strict=True) if subset in chosen]
    splits = [_get_file_split(file) for file in files]
    has_splits = any(map(get_role, splits))
    choice = choose_split(splits if has_splits else (), data.split)
    return [x for x, name in zip(files, splits, strict=True) if name not in choice.excluded], choice


def get_subset_directory(file: File) -> str:
    """The file's directory without the parts that name a split."""
    return "/".join(part for part in file.directory.split("/") if not get_role(part)) or "."


def _get_file_split(file: File) -> str:
    """The role in the file's name or its nearest directory, or else its first word."""
    roles = filter(None, map(get_role, reversed(file.name.split("/"))))
    return next(roles, None) or next(iter(split_words(file.base_name)), file.base_name)
