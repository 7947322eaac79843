"""One colour for one thing in every plot. The hues are Okabe and Ito's, safe for colour-blind readers."""

MODEL = "#0072B2"
REFERENCE = "#D55E00"
CONTROL = "#009E73"
ACCENT = "#CC79A7"
NEUTRAL = "#6B7280"
RULE = "#E5E7EB"

# The page's style sheet has a light and a dark colour for each.
BY_ROLE = {"model": MODEL, "reference": REFERENCE, "control": CONTROL, "accent": ACCENT, "neutral": NEUTRAL}
BY_ROLE |= {"rule": RULE, "paper": "#FFFFFF", "ink": "#000000"}
