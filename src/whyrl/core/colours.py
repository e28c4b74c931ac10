"""The colours of every plot and rendered frame."""

INK, BODY, ACCENT, GROUND = "#1f2933", "#2563eb", "#f59e0b", "#9aa5b1"
