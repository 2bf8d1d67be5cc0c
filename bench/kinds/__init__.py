"""Whole models of other kinds than image classifiers."""
