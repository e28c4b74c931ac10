"""The colours of every plot and rendered frame."""

INK, BLUE, ORANGE, GREY = "#1f2933", "#2563eb", "#f59e0b", "#9aa5b1"
DARK_GREY, GREEN = "#52606d", "#059669"
PALE_BLUE, PALE_GREY, PALE_GREEN = "#dbeafe", "#f1f4f7", "#d1fae5"
SERIES = (BLUE, ORANGE, GREEN, "#db2777", "#7c3aed", INK)
