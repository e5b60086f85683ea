"""Planning within budgets, by column generation."""
