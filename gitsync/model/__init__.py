"""The frozen types that all of gitsync shares, and the stored formats. Pure."""
