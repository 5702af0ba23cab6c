"""Learns which bursts recur. Times here are Unix times, and always arguments."""
