"""What the directories above image files mean: splits, masks, wrappers, shards or classes."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from ganntk.data.archives import is_tar
from ganntk.data.files import File
from ganntk.data.splits import TRAIN, get_role, parse_split_name, split_words
from ganntk.data.text import format_count, format_names

type Parts = tuple[str, ...]  # a directory's path

# The class of images beside the class directories. Stored runs hold this name.
LOOSE_CLASS = "(no folder)"
LOOSE_SPLIT = "(no split)"
PLAIN_HINT = 'data.layout = "plain" makes them classes'
IMAGE_WORD = r"images?|imgs?|jpegimages|leftimg8bit"
MASK_WORD = (
    r"masks?|labels?|annotations?|segs?|segmentations?|segmentationclass|segmentationobject"
    r"|gt|gtfine|groundtruths?|trimaps?|conditioningimages?"
)
MASK_FILE_ENDINGS = tuple(x + y for x in "._-" for y in ("mask", "seg", "segmentation"))
# "part_1" and the like, and the directories of a camera's memory card.
SHARD_NAME = re.compile(r"(?i:(shard|part|batch|chunk|images?)[-_ ]?\d+)|\d{3}[A-Z_][A-Z\d_]{4}")


def get_directory_parts(images: Iterable[File]) -> dict[str, Parts]:
    directories = dict.fromkeys(image.directory for image in images)
    return {name: tuple(name.split("/")) if name else () for name in directories}


def drop_masks(images: list[File], notes: list[str]) -> list[File]:
    """Without `masks/` beside `images/`, and without `a_mask.png` beside `a.png`."""
    paths = get_directory_parts(images)
    mask_directories = {
        (*parent, name)
        for parent, names in _list_children(paths.values()).items()
        for name in _find_mask_names(names)
    }
    masked = {
        directory
        for directory, parts in paths.items()
        if any(parts[: depth + 1] in mask_directories for depth in range(len(parts)))
    }
    stems = [image.stem for image in images]
    suspects = {stem for stem in stems if stem.endswith(MASK_FILE_ENDINGS)}
    known = set(stems) if suspects else set()
    mask_stems = {stem for stem in suspects if re.sub(r"[-._][a-z]+$", "", stem) in known}
    kept, masks = list[File](), list[File]()
    for image, stem in zip(images, stems, strict=True):
        (masks if image.directory in masked or stem in mask_stems else kept).append(image)
    if masks:
        notes.append(f"ignored {format_count(len(masks), 'mask')}, such as {masks[0].name}")
    return kept


def separate_splits(images: Sequence[File]) -> tuple[dict[str, str], dict[str, Parts]]:
    """Each directory's split, and its path without the split. No splits give an empty mapping."""
    paths = get_directory_parts(images)
    children = _list_children(paths.values())
    role_counts = {parent: Counter(map(get_role, names)) for parent, names in children.items()}
    certain = {parent for parent, roles in role_counts.items() if _has_train_and_held_out(roles)}
    # `train/` alone, or `val/` with `test/`, may be classes unless they hold every image.
    possible = {
        x for x, roles in role_counts.items() if not roles[None] and max(roles.values()) < 2
    }

    splits, remaining = {}, {}
    for directory, parts in paths.items():
        levels = [depth for depth in range(len(parts)) if parts[:depth] in certain] or [
            depth for depth in range(len(parts)) if parts[:depth] in possible
        ]
        splits[directory], remaining[directory] = LOOSE_SPLIT, parts
        if levels:
            depth = levels[0]
            role, other_words = parse_split_name(name := parts[depth])
            # `trainA` and `trainB` are the classes A and B. `train_1` and `train_2` are shards.
            is_class = role and role_counts[parts[:depth]][role] > 1 and not is_tar(name)
            kept = (other_words or name,) if is_class and not other_words.isdigit() else ()
            splits[directory] = role if role and is_tar(name) else name
            remaining[directory] = (*parts[:depth], *kept, *parts[depth + 1 :])
    loose_count = sum(splits[image.directory] == LOOSE_SPLIT for image in images)
    if loose_count > (len(images) / 2 if certain else 0):
        return {}, paths
    return splits, remaining


def find_plain_classes(paths: Mapping[str, Parts]) -> dict[str, str]:
    """Each directory's class: the first level that differs, or the last. Empty without any."""
    first, depth = next(iter(paths.values())), 0
    while all(len(x) > depth + 1 and x[depth] == first[depth] for x in paths.values()):
        depth += 1
    return _name_classes(paths, depth)


def find_classes(
    images: Sequence[File], paths: Mapping[str, Parts], notes: list[str]
) -> dict[str, str]:
    """Each directory's class: the first level that is neither wrapper nor shards, if any."""
    paths = {x: tuple(name for name in parts if not is_tar(name)) for x, parts in paths.items()}
    for depth in itertools.count():
        names = sorted({parts[depth] for parts in paths.values() if len(parts) > depth})
        if not names:
            break
        if len(names) == 1:
            holds_all = all(len(parts) > depth for parts in paths.values())
            if holds_all or re.fullmatch(IMAGE_WORD, names[0].lower()):
                continue
        elif all(map(SHARD_NAME.fullmatch, names)) or _are_numbered_shards(images, paths, depth):
            notes.append(f"read the directories {format_names(names[:3])} as shards; {PLAIN_HINT}")
            continue
        return _name_classes(paths, depth)
    return {}


def _name_classes(paths: Mapping[str, Parts], depth: int) -> dict[str, str]:
    if not any(paths.values()):
        return {}
    return {x: parts[depth] if len(parts) > depth else LOOSE_CLASS for x, parts in paths.items()}


def _list_children(paths: Iterable[Parts]) -> dict[Parts, set[str]]:
    children = defaultdict(set)
    for parts in paths:
        for depth, name in enumerate(parts):
            children[parts[:depth]].add(name)
    return children


def _has_train_and_held_out(roles: Counter[str | None]) -> bool:
    """Among many classes, `bullet_train` and `test_tube` are not splits."""
    split_count = roles.total() - roles[None]
    return 0 < roles[TRAIN] < split_count and split_count >= roles[None]


def _find_mask_names(names: Collection[str]) -> Iterable[str]:
    """`masks` beside `images`, and `train_masks` beside `train` or `train_images`."""
    keys = {name: "".join(split_words(name)).lower() for name in names}
    for name, key in keys.items():
        if match := re.fullmatch(rf"(.*?)({MASK_WORD})", key):
            optional = "?" if get_role(match[1]) else ""
            partner = re.compile(rf"{re.escape(match[1])}({IMAGE_WORD}){optional}")
            if any(map(partner.fullmatch, keys.values())):
                yield name


def _are_numbered_shards(images: Sequence[File], paths: Mapping[str, Parts], depth: int) -> bool:
    """`00000/`, `00001/` and so on, with file names that continue from each to the next.

    Class directories may have such names too, but their file names restart or their sizes differ.
    """
    if not all(re.fullmatch(r"\d{5,}", x[depth]) for x in paths.values() if len(x) > depth):
        return False
    contents = defaultdict(list)
    for image in images:
        if len(parts := paths[image.directory]) > depth:
            contents[parts[depth]].append(image.base_name)
    groups = [contents[name] for name in sorted(contents)]
    continues = all(max(a) < min(b) for a, b in itertools.pairwise(groups))
    is_even = len({len(group) for group in groups[:-1]}) == 1 and len(groups[-1]) <= len(groups[0])
    # img2dataset starts each file name with its shard's number, and omits failed downloads.
    is_prefixed = all(re.match(rf"{name}\d", x) for name, files in contents.items() for x in files)
    return continues and (is_even or is_prefixed)
