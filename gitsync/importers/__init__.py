"""Turns the fleets of other tools into the files of a gitsync fleet. Nothing here needs a network or a cluster."""
