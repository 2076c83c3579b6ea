"""Holds today's code to what earlier releases stored, accepted and computed."""
