"""One colour for one thing in every plot. The hues are Okabe and Ito's, safe for colour-blind readers."""

MODEL = "#0072B2"
REFERENCE = "#D55E00"
CONTROL = "#009E73"
ACCENT = "#CC79A7"
NEUTRAL = "#6B7280"
