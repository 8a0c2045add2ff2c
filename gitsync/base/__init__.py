"""What any program needs: errors, logs, text, time, child processes, and YAML as Helm reads it."""
