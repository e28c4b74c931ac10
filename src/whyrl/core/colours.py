"""The colours of every plot and rendered frame."""

INK, BODY, ACCENT, GROUND = "#1f2933", "#2563eb", "#f59e0b", "#9aa5b1"
MUTED, GAIN = "#52606d", "#059669"
PALE_BODY, PALE_GROUND, PALE_GAIN = "#dbeafe", "#f1f4f7", "#d1fae5"
SERIES = (BODY, ACCENT, GAIN, "#db2777", "#7c3aed", INK)
