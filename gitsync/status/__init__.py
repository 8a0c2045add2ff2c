"""What gitsync tells people and programs: plans, status rows, histories, commit statuses and notifications."""
