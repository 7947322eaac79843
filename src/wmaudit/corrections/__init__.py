"""The one learner: a model, corrected by regressions on its errors in real steps."""
