"""The error for mistakes that a user can put right."""

from collections.abc import Collection, Iterable, Mapping


class FewPromptError(ValueError):
    """Bad input. The message is one line that names the cause."""


def listed(items: Iterable[object], limit: int = 12) -> str:
    """Items for a message: quoted, and cut short when there are many or they are long."""
    shown = [repr(item[:57] + "..." if isinstance(item, str) and len(item) > 60 else item) for item in items]
    rest = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote."""
    return next((line.strip() for line in str(error).splitlines() if line.strip()), type(error).__name__)


def not_cached(name: str) -> FewPromptError:
    return FewPromptError(f"{name!r} is neither a folder nor in the cache, and the Hub cannot be reached to fetch it.")


def refuse_arguments(function: str, arguments: Mapping[str, object], accepted: Collection[str] = ()) -> None:
    """`None` and `False` ask for nothing, and a leading underscore marks what transformers passes to itself."""
    given = [name for name, value in arguments.items() if value is not None and value is not False]
    if refused := [name for name in given if name not in accepted and not name.startswith("_")]:
        raise FewPromptError(f"{function} does not support {listed(refused)}.")


def require_choice(field: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise FewPromptError(f"{field} must be one of {listed(choices)}, not {value!r}.")
