"""The error for mistakes that a user can put right."""

from collections.abc import Collection, Iterable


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


def require_choice(field: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise FewPromptError(f"{field} must be one of {listed(choices)}, not {value!r}.")
