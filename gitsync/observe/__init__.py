"""Gathers the facts that the planner asks for. Only reads."""
