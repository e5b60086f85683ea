"""What every package needs: checks, errors, files, locks, memory, progress and settings."""
