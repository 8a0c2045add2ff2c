"""The commands that only read: plan, status, validate and explain. They ask the planner, and stop there."""
