"""Plays a load through the policy on a model of a stack."""
