"""Label files that are documents: JSON, YAML, and TensorFlow's label maps."""

import json
import re
from typing import Any

from cl_delegate.cli.labels.matching import Reading
from cl_delegate.errors import InputError, one_of

# Where Ultralytics, Hugging Face, COCO and others keep the classes.
_KEYS = ("names", "id2label", "labels", "classes", "class_names", "categories", "label2id")
_YAML_START = re.compile(rf"^(?:(?:{'|'.join(_KEYS)}) *:(?:\s|$)|---\s*$)", re.MULTILINE)
_BRACKET_START = re.compile(r"\A(?:\s*#.*\n)*\s*(?:[\[{]|- )")
_NAME_KEYS, _INDEX_KEYS = ("display_name", "name", "label"), ("index", "id")
_MAP_ITEM = re.compile(r"^\s*item\s*:?\s*\{", re.MULTILINE)
_MAP_FIELD = re.compile(r"""(\w+)\s*:\s*(?:"([^"\n]*)"|'([^'\n]*)'|(\d+))|#.*""")


def looks_like_a_document(text: str) -> bool:
    return any(pattern.search(text) for pattern in (_BRACKET_START, _YAML_START, _MAP_ITEM))


def reading_of(text: str) -> Reading:
    """Find the classes in a document, or raise an InputError that says what it lacks."""
    classes = _label_map(text) if _MAP_ITEM.search(text) else _parsed(text)
    if isinstance(classes, dict):
        lists = [classes[key] for key in _KEYS if isinstance(classes.get(key), dict | list)]
        classes = lists[0] if lists else classes
    if not classes or not isinstance(classes, dict | list):
        raise InputError("it holds no list of classes")
    if isinstance(classes, dict):
        return _numbered(_pairs_of(classes))
    if all(isinstance(item, dict) for item in classes) and any(map(_index_of, classes)):
        return _numbered([(_index_of(item), item) for item in classes])
    return Reading(dict(enumerate(map(_name_of, classes))), numbered=False)


def _parsed(text: str) -> Any:
    """Parse JSON or YAML, and leave every number and word as text, so that `no` is not false."""
    import yaml  # Only this command needs it.

    is_json = text.lstrip().startswith(("[", "{"))
    try:
        if is_json:
            return json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        pass  # YAML also reads Python's lists and dicts.
    try:
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark, kind = getattr(error, "problem_mark", None), "JSON" if is_json else "YAML"
        where = f" at line {mark.line + 1}" if mark else ""
        raise InputError(f"it is not valid {kind}{where}") from None


def _label_map(text: str) -> list[dict[str, str]]:
    """Read the items of a .pbtxt file. An item's own fields come before those of its key points."""
    items = [_MAP_FIELD.findall(item) for item in _MAP_ITEM.split(text)[1:]]
    return [{key: "".join(value) for key, *value in reversed(fields)} for fields in items]


def _pairs_of(mapping: dict[Any, Any]) -> list[tuple[Any, Any]]:
    if all(map(_is_index, mapping)):
        return list(mapping.items())
    if all(map(_is_index, mapping.values())):
        return [(index, name) for name, index in mapping.items()]
    raise InputError(
        f"it neither pairs indices with names, nor has one of the keys {one_of(_KEYS)}"
    )


def _numbered(pairs: list[tuple[Any, Any]]) -> Reading:
    names: dict[int, str] = {}
    for index, item in pairs:
        if not _is_index(index):
            raise InputError(f"the index of {_name_of(item)!r} is not a whole number")
        if int(index) in names:
            raise InputError(f"it gives the index {index} to several classes")
        names[int(index)] = _name_of(item)
    return Reading(names, numbered=True)


def _name_of(item: Any) -> str:
    """Return a class's name. Keras lists a class as its WordNet id and then its name."""
    name = _field(item, _NAME_KEYS) if isinstance(item, dict) else item
    name = name[-1] if isinstance(name, list) and name else name
    if not isinstance(name, str):
        raise InputError("one of its classes has no name")
    return name


def _index_of(item: dict[Any, Any]) -> Any:
    return _field(item, _INDEX_KEYS)


def _field(item: dict[Any, Any], keys: tuple[str, ...]) -> Any:
    return next((item[key] for key in keys if key in item), None)


def _is_index(item: Any) -> bool:
    return isinstance(item, str) and bool(re.fullmatch(r"\d{1,9}", item))
