"""Supervised classification: train a classifier, evaluate it, and apply it to new rows."""
