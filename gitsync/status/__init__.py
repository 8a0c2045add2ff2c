"""What gitsync tells people and programs: plans, status, histories, commit statuses, chats and the journal."""
