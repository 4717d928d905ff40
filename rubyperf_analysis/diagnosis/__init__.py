"""Runs the causes on captures, and puts what they find together."""
