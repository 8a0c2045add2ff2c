"""From a chart reference to an exact archive in the cache."""
