"""The planner's vocabulary and its larger rules. Pure: no I/O and no clock."""
