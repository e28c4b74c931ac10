"""The colours of every plot and rendered frame."""

INK, BODY, ACCENT, GROUND = "#1f2933", "#2563eb", "#f59e0b", "#9aa5b1"
SERIES = (BODY, ACCENT, "#059669", "#db2777", "#7c3aed", INK)
