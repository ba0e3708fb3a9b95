"""Numbers and settings as people write them."""

import json
import math
from typing import Any


def number(value: float) -> str:
    """17,210, -163.9 or 0.0005: at least four digits where it has them, and no exponent in between."""
    if not value or not math.isfinite(value) or not 1e-9 <= abs(value) < 1e15:
        return f"{value:.4g}"
    text = f"{value:,.{max(0, 3 - math.floor(math.log10(abs(value))))}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def as_text(value: Any) -> str:
    """A setting's value, as `--set` takes it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
