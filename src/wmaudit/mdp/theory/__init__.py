"""The definitions and results of arXiv 2605.15960 as functions. `wmaudit.mdp` exports them."""
