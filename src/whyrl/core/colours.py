"""The colours of every plot, page and rendered frame."""

INK = "#1f2933"  # text and outlines
BLUE, PALE_BLUE = "#2563eb", "#dbeafe"
ORANGE, PALE_ORANGE = "#f59e0b", "#fef3c7"
GREEN, PALE_GREEN = "#059669", "#d1fae5"
DARK_GREY, GREY, PALE_GREY = "#52606d", "#9aa5b1", "#f1f4f7"

SERIES = (BLUE, ORANGE, GREEN, "#db2777", "#7c3aed", INK)
"""The colours of a plot's lines, in order."""
