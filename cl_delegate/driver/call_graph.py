"""Finds the functions that a program can call, without the helpers that it only defines."""

import re

_COMMENT = re.compile(r"//.*")
# A helper on one line, one that ends with a brace in the first column, or a macro like a function.
_DEFINITION = re.compile(
    r"^INLINE \w+ (\w+)\((?:.*\}[ \t]*$|(?s:.*?)^\})|^#define (\w+)\((?:.*\\\n)*.*", re.MULTILINE
)
_NAME = re.compile(r"\w+(?=\()")


def called_functions(source: str) -> set[str]:
    """Return the names that the kernels call, directly or through helpers and macros."""
    code, bodies = _COMMENT.sub("", source), dict[str, str]()
    for match in _DEFINITION.finditer(code):
        name = match[1] or match[2]
        bodies[name] = bodies.get(name, "") + match[0]
    roots = _DEFINITION.sub("", code)
    pending, seen = [roots], set[str]()
    for text in pending:
        # A helper may also be passed to a macro by its name alone.
        found = {*_NAME.findall(text), *(bodies.keys() & re.findall(r"\w+", text))} - seen
        seen |= found
        pending += [bodies[name] for name in found if name in bodies]
    return seen
