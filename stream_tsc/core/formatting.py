"""Text formatting of numbers and user-supplied names, shared by the terminal and the report."""


def format_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"


def escape_text(name: str, max_length: int | None = None) -> str:
    """Escape control characters in `name`, and elide its middle if it exceeds `max_length`."""
    text = name if name.isprintable() else repr(name)
    if max_length is None or len(text) <= max_length:
        return text
    return f"{text[: max_length // 2]}…{text[-(max_length - 1 - max_length // 2) :]}"


def format_step(step: int, window: int, rate: float | None) -> str:
    """Format `step` as seconds from the window's last sample, or as an index if `rate` is None."""
    return f"{(step - window + 1) / rate:.4g} s" if rate else f"sample {step}"


def format_step_range(steps: slice, window: int, rate: float | None) -> str:
    endpoints = dict.fromkeys(
        format_step(step, window, rate) for step in (steps.start, steps.stop - 1)
    )
    return " to ".join(endpoints)
