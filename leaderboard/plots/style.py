"""The matplotlib settings that every figure shares."""

from typing import Any

STYLE: dict[str, Any] = {
    "text.parse_math": False,  # a $ in a user's text is a $
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # TrueType, since many publishers refuse the default Type 3
}
